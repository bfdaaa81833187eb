# Slotgate as a sidecar, for Kubernetes 1.29 and later. Each pod has a segment and a ledger of its
# own, and a StatefulSet keeps the ledger with the pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: app
spec:
  serviceName: app
  replicas: 1
  selector:
    matchLabels: { app: app }
  template:
    metadata:
      labels: { app: app }
    spec:
      securityContext:
        runAsNonRoot: true
        fsGroup: 977 # every container joins the daemon's group
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      # It starts before the application and stops after it, so the last leases are booked.
      initContainers:
        - name: slotgate
          image: slotgate
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          securityContext:
            runAsUser: 977
            runAsGroup: 977
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          startupProbe:
            exec: { command: [slotgate, status] }
            periodSeconds: 1
            failureThreshold: 300
          resources:
            requests: { cpu: 100m, memory: 192Mi } # the segment counts as its memory
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
            - { name: socket, mountPath: /run/slotgate }
            - { name: state, mountPath: /var/lib/slotgate }
            - { name: config, mountPath: /etc/slotgate, readOnly: true }
      containers:
        - name: app
          image: slotgate-python
          imagePullPolicy: IfNotPresent
          securityContext:
            runAsUser: 1000 # not 977, which may make admin calls
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: shm, mountPath: /dev/shm }
            - { name: socket, mountPath: /run/slotgate, readOnly: true }
      volumes:
        - { name: shm, emptyDir: { medium: Memory, sizeLimit: 64Mi } }
        - { name: socket, emptyDir: { medium: Memory, sizeLimit: 1Mi } }
        - { name: config, configMap: { name: slotgate } }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
