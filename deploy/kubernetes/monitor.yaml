# For the Prometheus Operator, which ignores scrape annotations. Add the labels that your
# Prometheus selects its PodMonitors by.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: iblds}
spec:
  jobLabel: job  # the alerts tell the stages apart by it
  selector:
    matchLabels: {app: iblds}
  podMetricsEndpoints:
    - port: http
      authorization:  # the gateway needs it, and the workers ignore it
        credentials: {name: iblds, key: IBLDS_TOKEN}
