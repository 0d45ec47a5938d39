global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: afterimage
    # Where AFTERIMAGE_TOKEN is set, add `authorization: { credentials_file: FILE }`.
    static_configs:
      - targets: ["127.0.0.1:7480"]
