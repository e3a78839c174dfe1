apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml, sidecar.yaml, redis.yaml]
images:
  - name: offerpilot
    newName: registry.example.com/offerpilot
    newTag: 0.2.0
