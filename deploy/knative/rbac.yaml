# What `wakegate knative` needs beyond the rights of Knative's own activator. See docs/knative.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: wakegate-activator
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # To tell a new pod from one that has lost its readiness, and to see it before its slice does.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: wakegate-activator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: wakegate-activator}
subjects:
  - {kind: ServiceAccount, name: activator, namespace: knative-serving}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: wakegate-activator
  namespace: knative-serving
rules:
  # To find the other activators, and to choose the one that divides `containerConcurrency`.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: wakegate-activator
  namespace: knative-serving
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: wakegate-activator}
subjects:
  - {kind: ServiceAccount, name: activator, namespace: knative-serving}
