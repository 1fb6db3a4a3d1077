"""The `static` driver: existing machines, over SSH. See docs/drivers/static.md."""
