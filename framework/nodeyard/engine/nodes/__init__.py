"""A node's life cycle, holds, zone and deletion, and when providers are listed."""
