# All stages of one job, against an existing Kafka. Set the image and the address, paste the file
# that `iblds init` wrote, and create the topics first. The secret named iblds needs IBLDS_TOKEN
# for the gateway, and may hold IBLDS_KAFKA_SASL_PASSWORD and the like.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: iblds}
    data:
      IBLDS_BOOTSTRAP_SERVERS: kafka:9092
      IBLDS_CONFIG: /etc/iblds/job.toml
      IBLDS_HOST: 0.0.0.0
      IBLDS_PORT: "8080"
      IBLDS_METRICS_HOST: 0.0.0.0
      IBLDS_METRICS_PORT: "9464"

  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: iblds-job}
    data:
      job.toml: |
        time = "time"
        positive = "true"

        [relay]
        events_topic = "payments"
        labels_topic = "chargebacks"
        id = "transaction_id"
        label_on_arrival = true
        default_label = false
        after = "30d"

        [learn]
        learner = "hybrid"

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: iblds-learner}
    spec:
      replicas: 2
      selector:
        matchLabels: &learner {app: iblds, job: learner}
      template:
        metadata:
          labels: *learner
          annotations: &scraped {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
        spec:
          <<: &pod
            terminationGracePeriodSeconds: 60  # the last checkpoint is given 20 seconds
            enableServiceLinks: false  # a service named iblds-metrics would set IBLDS_METRICS_PORT
            securityContext: {runAsNonRoot: true}
            volumes: [{name: job, configMap: {name: iblds-job}}]
          containers:
            - name: learner
              args: [learn]
              resources:
                requests: {cpu: 500m, memory: 1Gi}
              <<: &stage
                image: iblds:0.3.0
                envFrom:
                  - configMapRef: {name: iblds}
                  - secretRef: {name: iblds, optional: true}
                volumeMounts: [{name: job, mountPath: /etc/iblds, readOnly: true}]
                livenessProbe:
                  httpGet: {path: /healthz, port: http}
                  initialDelaySeconds: 30
                  timeoutSeconds: 5
                readinessProbe:
                  httpGet: {path: /readyz, port: http}
                  timeoutSeconds: 5
              ports: &worker-ports [{name: http, containerPort: 9464}]

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: iblds-relay}
    spec:
      replicas: 2
      selector:
        matchLabels: &relay {app: iblds, job: relay}
      template:
        metadata: {labels: *relay, annotations: *scraped}
        spec:
          <<: *pod
          containers:
            - <<: *stage
              name: relay
              args: [relay]
              ports: *worker-ports
              resources:  # on disk, about as much as the waiting events take in JSON
                requests: {cpu: 500m, memory: 512Mi, ephemeral-storage: 4Gi}

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: iblds-metrics}
    spec:
      replicas: 1
      selector:
        matchLabels: &metrics {app: iblds, job: metrics}
      template:
        metadata: {labels: *metrics, annotations: *scraped}
        spec:
          <<: *pod
          containers:
            - <<: *stage
              name: metrics
              args: [metrics]
              ports: *worker-ports
              resources:
                requests: {cpu: 500m, memory: 256Mi}

  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: iblds-gateway}
    spec:
      replicas: 2
      selector:
        matchLabels: &gateway {app: iblds, job: gateway}
      template:
        metadata: {labels: *gateway}  # its series need the token, which an annotation cannot give
        spec:
          <<: *pod
          containers:
            - <<: *stage
              name: gateway
              args: [serve]
              ports: [{name: http, containerPort: 8080}]
              resources:
                requests: {cpu: 500m, memory: 256Mi}

  - apiVersion: v1
    kind: Service
    metadata: {name: iblds-gateway}
    spec:
      selector: *gateway
      ports: [{name: http, port: 80, targetPort: http}]
