"""From Nodepool's config to ours. docs/nodepool.md says what becomes of each key."""
