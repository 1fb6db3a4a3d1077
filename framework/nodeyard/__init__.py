"""Nodeyard leases machines. The public packages are `sdk`, `client` and `testing`."""

__version__ = "0.2.0"
