# Both consumers against an existing Kafka. Set the image and the address, and create the topics
# first. A secret named iblds may hold IBLDS_KAFKA_SASL_PASSWORD and the like.
apiVersion: v1
kind: ConfigMap
metadata: {name: iblds}
data:
  IBLDS_BOOTSTRAP_SERVERS: kafka:9092
  IBLDS_METRICS_HOST: 0.0.0.0
  IBLDS_METRICS_PORT: "9464"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: iblds-learner}
spec:
  replicas: 2
  selector:
    matchLabels: {app: iblds, job: learner}
  template:
    metadata:
      labels: {app: iblds, job: learner}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 60  # the last checkpoint is given 20 seconds
      enableServiceLinks: false  # a service named iblds-metrics would set IBLDS_METRICS_PORT
      securityContext: {runAsNonRoot: true}
      containers:
        - name: learner
          image: iblds:0.1.0
          args: [learn]
          envFrom:
            - configMapRef: {name: iblds}
            - secretRef: {name: iblds, optional: true}
          ports: [{name: http, containerPort: 9464}]
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: iblds-metrics}
spec:
  replicas: 1
  selector:
    matchLabels: {app: iblds, job: metrics}
  template:
    metadata:
      labels: {app: iblds, job: metrics}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 60  # the last checkpoint is given 20 seconds
      enableServiceLinks: false  # a service named iblds-metrics would set IBLDS_METRICS_PORT
      securityContext: {runAsNonRoot: true}
      containers:
        - name: metrics
          image: iblds:0.1.0
          args: [metrics]
          envFrom:
            - configMapRef: {name: iblds}
            - secretRef: {name: iblds, optional: true}
          ports: [{name: http, containerPort: 9464}]
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 256Mi}
