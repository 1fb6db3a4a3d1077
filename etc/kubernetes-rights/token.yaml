# A lasting token for the service account, for a server that runs outside the cluster.
# Kubernetes fills it in. Deleting the Secret revokes it.

apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: nodeyard-token
  namespace: ci
  annotations: {kubernetes.io/service-account.name: nodeyard}
