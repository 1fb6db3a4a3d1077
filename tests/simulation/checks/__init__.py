"""A check for each promise, and for the rules of hosts, stacks, clusters and images."""
