apiVersion: apps/v1
kind: Deployment
metadata:
  name: offerpilot
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: offerpilot}
  template:
    metadata:
      labels: {app: offerpilot}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: offerpilot}
      containers:
        - name: service
          image: offerpilot
          args: [serve, /model, --host, 0.0.0.0]
          env:
            - name: OFFERPILOT_REDIS
              valueFrom:
                secretKeyRef: {name: offerpilot, key: redis-url}
            - name: OFFERPILOT_API_KEY
              valueFrom:
                secretKeyRef: {name: offerpilot, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop: # Traffic keeps arriving until every node has dropped this pod.
              exec: {command: [sleep, "5"]}
          resources: # No CPU limit, since throttling shows up as latency.
            requests: {cpu: "1", memory: 300Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: model, mountPath: /model, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: model
          configMap: {name: offerpilot-model}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: offerpilot
spec:
  selector: {app: offerpilot}
  ports:
    - {name: http, port: 8000}
---
# Lets Prometheus find each replica.
apiVersion: v1
kind: Service
metadata:
  name: offerpilot-replicas
spec:
  clusterIP: None
  selector: {app: offerpilot}
  ports:
    - {name: http, port: 8000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: offerpilot
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: offerpilot}
