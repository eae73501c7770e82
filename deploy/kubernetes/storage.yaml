# Models, data, checkpoints, logs and the controller's state. User 10001 must be able to write to its root. The pods set
# no fsGroup, because that would make the credentials readable by a group.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: reins-shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Ti
