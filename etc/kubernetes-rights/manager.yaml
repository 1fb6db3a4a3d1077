# These are the least rights that a provider needs to manage a cluster. They are granted to the
# service account `nodeyard` in the namespace `ci`.
#
# If the cluster has no `label` in Nodeyard's config, Nodeyard only gives advice about its size.
# The manager then needs only the first two rules.

apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeyard, namespace: ci}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeyard-manager}
rules:
  - {apiGroups: [""], resources: [nodes, pods, persistentvolumes], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeyard-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeyard-manager}
subjects: [{kind: ServiceAccount, name: nodeyard, namespace: ci}]
