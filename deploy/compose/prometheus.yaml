global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [/etc/prometheus/alerts.yaml]

# Each node, and never the group address. The rules take a job with "ferrymq" in its name for one cluster.
scrape_configs:
  - job_name: ferrymq
    basic_auth:
      username: prometheus
      password_file: /etc/ferrymq/metrics/secret
    static_configs:
      - targets: ["ferrymq-1:8180", "ferrymq-2:8180", "ferrymq-3:8180"]
