"""The `static` driver: existing machines, over SSH. See docs/providers/static.md."""
