apiVersion: 1
providers:
  - name: iblds
    type: file
    options: {path: /etc/grafana/dashboards}
