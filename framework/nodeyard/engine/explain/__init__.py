"""Read-only reports: why a lease is waiting, and who uses a provider's quota."""
