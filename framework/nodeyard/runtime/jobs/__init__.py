"""Keeping a job on its node, and its log on the server."""
