# This Secret holds a long-lived token for the service account. A Nodeyard server that runs outside
# the cluster needs the token. Kubernetes fills the token in, and deleting the Secret revokes it.

apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: nodeyard-token
  namespace: ci
  annotations: {kubernetes.io/service-account.name: nodeyard}
