# These are the least rights that Nodeyard needs to lease pods in the namespace `ci`.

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
  # These use a WebSocket, which opens with a GET. Newer API servers also require `create`.
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeyard, namespace: ci}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeyard}
subjects: [{kind: ServiceAccount, name: nodeyard, namespace: ci}]
