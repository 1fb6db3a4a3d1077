"""Jobs: commands that run on nodes, and that outlive the server."""
