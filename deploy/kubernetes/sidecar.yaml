apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: offerpilot-sidecar
spec:
  serviceName: offerpilot-sidecar
  replicas: 1 # One stream has one archive.
  selector:
    matchLabels: {app: offerpilot-sidecar}
  template:
    metadata:
      labels: {app: offerpilot-sidecar}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sidecar
          image: offerpilot
          args: [sidecar, /model, --archive, /data/archive, --host, 0.0.0.0]
          env:
            - name: OFFERPILOT_REDIS
              valueFrom:
                secretKeyRef: {name: offerpilot, key: redis-url}
          ports:
            - {name: metrics, containerPort: 9108}
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: data, mountPath: /data}
      volumes:
        - name: model
          configMap: {name: offerpilot-model}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: offerpilot-sidecar
spec:
  clusterIP: None
  selector: {app: offerpilot-sidecar}
  ports:
    - {name: metrics, port: 9108}
