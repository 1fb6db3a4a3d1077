"""The `kubernetes` driver: pods and whole namespaces. See docs/providers/kubernetes.md."""
