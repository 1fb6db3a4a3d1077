"""Images. Each version is uploaded to each provider, and serves there once a node has proved it."""
