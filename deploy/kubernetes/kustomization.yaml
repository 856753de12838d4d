# Outboard on three nodes, with its sandboxes in a namespace of their own. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - network-policy.yaml
  - server.yaml
# Its name follows its content, so a change rolls the nodes.
configMapGenerator:
  - name: outboard
    namespace: outboard
    files:
      - outboard.toml
images:
  # Built from docker/server.Dockerfile.
  - name: outboard
    newName: registry.example.com/outboard
    newTag: 0.1.0
