global:
  scrape_interval: 2s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# Compose's DNS gives one address for each replica of a service.
scrape_configs:
  - job_name: learner
    dns_sd_configs:
      - {names: [learner, challenger], type: A, port: 9464, refresh_interval: 5s}
  - job_name: metrics
    dns_sd_configs:
      - {names: [metrics], type: A, port: 9464, refresh_interval: 5s}
