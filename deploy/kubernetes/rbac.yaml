apiVersion: v1
kind: ServiceAccount
metadata:
  name: outboard
  namespace: outboard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: outboard
  namespace: outboard-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  # The pipe to a sandbox. A WebSocket needs `get`, and newer API servers also ask for `create`.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, get, list, delete]
  # They carry the program that runs in each sandbox.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, list, delete]
  # To say why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    resourceNames: [outboard-sandboxes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: outboard
  namespace: outboard-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: outboard
subjects:
  - kind: ServiceAccount
    name: outboard
    namespace: outboard
