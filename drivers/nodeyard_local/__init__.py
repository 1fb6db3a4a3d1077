"""The `local` driver: nodes on this machine. See docs/drivers/local.md.

Each node's keeper imports this package, so it imports nothing itself.
"""
