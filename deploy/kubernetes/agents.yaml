# A StatefulSet, so that a node keeps its name when its pod is replaced. Scale it to add or remove nodes.
apiVersion: v1
kind: Service
metadata:
  name: reins-agent
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: reins-agent
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: reins-agent
spec:
  serviceName: reins-agent
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: reins-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reins-agent
    spec:
      # After SIGTERM, the node's jobs end their step and save. This must cover both.
      terminationGracePeriodSeconds: 900
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: agent
          image: reins
          args: [agent]
          env:
            - {name: REINS_CREDENTIALS, value: /shared/state/credentials.json}
            - {name: HF_HOME, value: /shared/huggingface}
          resources:
            # A job that saves keeps 12 bytes of host memory for each trained parameter.
            requests: {cpu: "8", memory: 64Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: reins-shared}
        - name: shm  # The default 64 MB is too little for NCCL.
          emptyDir: {medium: Memory}
