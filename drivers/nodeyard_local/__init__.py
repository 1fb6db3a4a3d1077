"""The `local` driver: nodes on this machine. See docs/providers/local.md.

Each node's keeper process imports this package, so it imports nothing, to keep keepers small.
"""
