"""Places members on hosts. This package has no I/O or threads, and is given its clock."""
