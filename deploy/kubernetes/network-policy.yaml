# No traffic to or from a sandbox, unless its `network` is "direct". Outboard's proxy and port URLs go over exec.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: outboard-sandboxes
  namespace: outboard-sandboxes
spec:
  podSelector:
    matchLabels:
      outboard.network: isolated
  policyTypes: [Ingress, Egress]
