"""Putting members on hosts. It is pure: no I/O, no thread, and no clock but the one it is given."""
