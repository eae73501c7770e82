# kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: reins
resources: [namespace.yaml, storage.yaml, controller.yaml, agents.yaml]
images:
  - name: reins
    newName: registry.example.com/reins  # Where you pushed the image of deploy/Dockerfile.
    newTag: 0.1.0
