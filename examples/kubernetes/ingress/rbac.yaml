apiVersion: v1
kind: ServiceAccount
metadata: {name: tidegate, namespace: tidegate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tidegate}
rules:
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # Only for a listener with `tls: kubernetes`, and for Secrets that hold passwords or keys.
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  # Only for `publish_service`.
  - {apiGroups: [""], resources: [services], resourceNames: [tidegate], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tidegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tidegate}
subjects:
  - {kind: ServiceAccount, name: tidegate, namespace: tidegate}
