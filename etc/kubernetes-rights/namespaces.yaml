# The least rights for nodes that are namespaces, given to the service account `nodeyard` of `ci`.
#
# RBAC cannot confine them to the namespaces that Nodeyard makes, so they are close to an
# administrator's. Use them on a cluster that is meant for such work.

apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeyard, namespace: ci}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeyard-namespaces}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [serviceaccounts, limitranges], verbs: [create]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [create, list]}
  - {apiGroups: [""], resources: [pods], verbs: [deletecollection]}
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [nodeyard-holder]
    verbs: [create]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    resourceNames: [nodeyard-holder]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [edit] # each label's `role`
    verbs: [bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeyard-namespaces}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeyard-namespaces}
subjects: [{kind: ServiceAccount, name: nodeyard, namespace: ci}]
