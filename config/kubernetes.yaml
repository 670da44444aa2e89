# Untested: it has not been applied to a cluster. It needs the image of the Dockerfile, and a Secret:
#   kubectl create secret generic wakeline --from-literal=WAKELINE_TOKEN=… --from-literal=SHOP_PASSWORD=…
apiVersion: v1
kind: ConfigMap
metadata:
  name: wakeline
data:
  wakeline.toml: |
    state_dir = "/var/lib/wakeline/state"
    log.format = "json"

    [admin]
    listen = "0.0.0.0:8686"
    token = "${WAKELINE_TOKEN}"

    [sources.shop]
    url = "postgres://cdc@db/shop"
    password = "${SHOP_PASSWORD}"

    [sinks.events]
    type = "kafka"
    brokers = "kafka:9092"
---
apiVersion: v1
kind: Service
metadata:
  name: wakeline
spec:
  clusterIP: None
  selector: { app: wakeline }
  ports:
    - { name: admin, port: 8686 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: wakeline
spec:
  # One process serves a source.
  replicas: 1
  serviceName: wakeline
  selector:
    matchLabels: { app: wakeline }
  template:
    metadata:
      labels: { app: wakeline }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8686" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Above shutdown_timeout.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: wakeline
          image: wakeline:0.1.0
          envFrom:
            - secretRef: { name: wakeline }
          ports:
            - { name: admin, containerPort: 8686 }
          livenessProbe:
            httpGet: { path: /health/live, port: admin }
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health/ready, port: admin }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/wakeline, readOnly: true }
            - { name: state, mountPath: /var/lib/wakeline }
      volumes:
        - name: config
          configMap: { name: wakeline }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
