"""Clusters. Each worker is a lease of one node, so the allocator serves it like any other."""
