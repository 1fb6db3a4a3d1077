"""The health of hosts, and which host each node is on."""
