"""Clusters: scaling the workers of a workload scheduler. Each worker is a lease of one node."""
