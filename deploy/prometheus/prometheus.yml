global:
  scrape_interval: 2s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# Compose's DNS gives one address for each replica of a service. Each service is a job of its own,
# so that one that is up does not hide one that is gone.
scrape_configs:
  - job_name: learner
    dns_sd_configs: [{names: [learner], type: A, port: 9464, refresh_interval: 5s}]
  - job_name: challenger
    dns_sd_configs: [{names: [challenger], type: A, port: 9464, refresh_interval: 5s}]
  - job_name: relay
    dns_sd_configs: [{names: [relay], type: A, port: 9464, refresh_interval: 5s}]
  - job_name: gateway
    dns_sd_configs: [{names: [gateway], type: A, port: 8080, refresh_interval: 5s}]
  - job_name: metrics
    dns_sd_configs: [{names: [metrics], type: A, port: 9464, refresh_interval: 5s}]
