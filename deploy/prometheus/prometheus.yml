global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# These names list every replica, under Compose and in the Kubernetes namespace alike.
scrape_configs:
  - job_name: offerpilot
    authorization:
      credentials_file: /run/secrets/api_key
    dns_sd_configs:
      - {names: [offerpilot-replicas], type: A, port: 8000}

  - job_name: offerpilot-sidecar
    dns_sd_configs:
      - {names: [offerpilot-sidecar], type: A, port: 9108}
