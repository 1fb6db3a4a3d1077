# A provider with `inventory: true` needs these rights in addition to those in pods.yaml.
# The right to list pods also reveals the environment variables of every pod in the cluster.

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeyard-inventory}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeyard-inventory}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeyard-inventory}
subjects: [{kind: ServiceAccount, name: nodeyard, namespace: ci}]
