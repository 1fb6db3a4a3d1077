"""Converts a Nodepool config. docs/operating/nodepool.md says what becomes of each key."""
