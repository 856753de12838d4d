apiVersion: v1
kind: Namespace
metadata:
  name: outboard
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Keep nothing else here: Outboard may start any pod in it, and a pod can mount its namespace's secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: outboard-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
