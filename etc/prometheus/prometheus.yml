# Scrapes one slotgated, and loads the alert rules beside this file. For more hosts, add targets and
# set http.listen on each to a private address: /metrics has no authentication.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: slotgate
    static_configs:
      - targets: ["127.0.0.1:9477"]
