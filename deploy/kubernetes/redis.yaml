# One durable Redis. For failover, drop this file and point redis-url at Sentinel or a cluster.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: offerpilot-redis
spec:
  serviceName: offerpilot-redis
  replicas: 1
  selector:
    matchLabels: {app: offerpilot-redis}
  template:
    metadata:
      labels: {app: offerpilot-redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-alpine
          # No snapshots: the log holds everything, and one that failed would stop all writes.
          args: [--appendonly, "yes", --appendfsync, always, --save, "", --maxmemory, 2gb,
                 --maxmemory-policy, noeviction, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: offerpilot, key: redis-password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec: {command: [sh, -c, redis-cli ping | grep -q PONG]}
            periodSeconds: 2
          resources: # Twice maxmemory, for the copy made while the log is rewritten.
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: offerpilot-redis
spec:
  clusterIP: None
  selector: {app: offerpilot-redis}
  ports:
    - {name: redis, port: 6379}
---
# Whoever reaches Redis can change the rollout and the model.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: offerpilot-redis
spec:
  podSelector:
    matchLabels: {app: offerpilot-redis}
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app, operator: In, values: [offerpilot, offerpilot-sidecar]}
      ports:
        - port: 6379
