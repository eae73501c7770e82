apiVersion: v1
kind: Namespace
metadata:
  name: reins
  labels:
    pod-security.kubernetes.io/enforce: restricted
