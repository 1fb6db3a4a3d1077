# The least rights for nodes that are pods of the namespace `ci`.

apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeyard, namespace: ci}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeyard, namespace: ci}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
  # A WebSocket opens with a GET, and newer servers also ask for `create`.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeyard, namespace: ci}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeyard}
subjects: [{kind: ServiceAccount, name: nodeyard, namespace: ci}]
