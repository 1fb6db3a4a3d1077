"""The `kubernetes` driver: pods and whole namespaces. See docs/drivers/kubernetes.md."""
