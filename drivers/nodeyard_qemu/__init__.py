"""The `qemu` driver: virtual machines, with no cloud. See docs/providers/qemu.md."""
