# Scrapes a controller that was started with `--http 127.0.0.1:7461`. The rules expect the job to be named `reins`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: reins
    static_configs:
      - targets: ["127.0.0.1:7461"]
