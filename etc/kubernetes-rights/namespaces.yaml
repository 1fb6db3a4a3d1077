# These are the least rights that Nodeyard needs to lease namespaces. They are granted to the
# service account `nodeyard` in the namespace `ci`.
#
# RBAC cannot confine the rights to the namespaces that Nodeyard creates, so they are close to an
# administrator's rights. Grant them only on a cluster that is meant for such work.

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
    resourceNames: [edit] # List the `role` of every label here.
    verbs: [bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeyard-namespaces}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeyard-namespaces}
subjects: [{kind: ServiceAccount, name: nodeyard, namespace: ci}]
