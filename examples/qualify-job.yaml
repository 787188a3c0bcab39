# Holds a new volume to its promise. The Job succeeds only if the verdict is a pass.
#   kubectl apply -f examples/qualify-job.yaml && kubectl logs -f job/storbench-qualify
# Set the image, the storage class and the promise first. The page stays on the volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: storbench-qualify
spec:
  # storageClassName: the class to test
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 32Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: storbench-qualify
spec:
  backoffLimit: 0  # a fail is an answer, not something to retry
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        # On OpenShift, leave out these three ids, which it assigns.
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: storbench
          image: registry.example.com/storbench:0.3  # built from examples/Containerfile
          args: [qualify, /data, --iops, "3000", --throughput, 125MB/s, --report, /data/report.html]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          resources:
            # No CPU limit: a quota that stalls the client makes the run invalid.
            requests:
              cpu: "1"
              memory: 1Gi
          volumeMounts:
            - name: data
              mountPath: /data
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: storbench-qualify
