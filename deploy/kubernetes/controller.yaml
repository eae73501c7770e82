apiVersion: v1
kind: Service
metadata:
  name: reins-controller
spec:
  selector:
    app.kubernetes.io/name: reins-controller
  ports:
    - {name: grpc, port: 7460, targetPort: grpc}
    - {name: http, port: 7461, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reins-controller
spec:
  replicas: 1
  strategy:
    type: Recreate  # A second controller on the same state is refused.
  selector:
    matchLabels:
      app.kubernetes.io/name: reins-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: reins-controller
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: reins
          args:
            - controller
            - --state-dir=/shared/state
            - --listen=0.0.0.0:7460
            - --http=0.0.0.0:7461
            - --advertise=reins-controller
          # For `kubectl exec`, so that commands find the controller and see the files that jobs will.
          workingDir: /shared
          env:
            - {name: REINS_CREDENTIALS, value: /shared/state/credentials.json}
            - {name: HF_HOME, value: /shared/huggingface}
          ports:
            - {name: grpc, containerPort: 7460}
            - {name: http, containerPort: 7461}
          # The kubelet's gRPC probe has neither TLS nor a token.
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /shared}
      volumes:
        - name: shared
          persistentVolumeClaim: {claimName: reins-shared}
