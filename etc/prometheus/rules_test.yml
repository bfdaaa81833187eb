# Each rule is quiet at first, and then fires. Series have a value a minute.
rule_files: [rules.yml]

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="slotgate",instance="a"}'
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: SlotgateDown, eval_time: 11m}
      - alertname: SlotgateDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: slotgate, instance: a}
            exp_annotations:
              summary: slotgated on a does not answer
              description: Workers go on deciding, but nothing is booked until it is back.

  - interval: 1m
    input_series:
      - series: 'slotgate_ledger_healthy{instance="a"}'
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: SlotgateLedgerFailing, eval_time: 9m}
      - alertname: SlotgateLedgerFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: Usage on a is not reaching the disk
              description: /healthz gives the cause. Once the room for leases is used up, acquire is refused.

  - interval: 1m
    input_series:
      - series: 'slotgate_rejections_total{tier="ip",reason="full"}'
        values: 0x9 5+5x10
      - series: 'slotgate_rejections_total{tier="ip",reason="rate"}'
        values: 0+5x20
    alert_rule_test:
      - {alertname: SlotgateRefusingForRoom, eval_time: 9m}
      - alertname: SlotgateRefusingForRoom
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, tier: ip, reason: full}
            exp_annotations:
              summary: New keys or leases find no room in the ip tier
              description: Raise capacity in the config.

  - interval: 1m
    input_series:
      - series: 'slotgate_keys{tier="ip"}'
        values: 80x19 85x20
      - series: 'slotgate_keys_capacity{tier="ip"}'
        values: 100x40
    alert_rule_test:
      - {alertname: SlotgateTierNearlyFull, eval_time: 19m}
      - alertname: SlotgateTierNearlyFull
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, tier: ip}
            exp_annotations:
              summary: The ip tier is 85% full
              description: Raise capacity in the config.

  - interval: 1m
    input_series:
      - series: 'slotgate_leases{instance="a",state="open"}'
        values: 50x20
      - series: 'slotgate_leases{instance="a",state="unbooked"}'
        values: 0x9 40x10
      - series: 'slotgate_leases_capacity{instance="a"}'
        values: 100x20
    alert_rule_test:
      - {alertname: SlotgateLeasesNearlyFull, eval_time: 9m}
      - alertname: SlotgateLeasesNearlyFull
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The room for leases is 90% full
              description: Raise capacity.leases, or find the callers that never settle.

  - interval: 1m
    input_series:
      - series: 'slotgate_leases_lost_total{cause="expired"}'
        values: 0 1x18 2+1x20
    alert_rule_test:
      - {alertname: SlotgateLeasesLost, eval_time: 15m}
      - alertname: SlotgateLeasesLost
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, cause: expired}
            exp_annotations:
              summary: "Leases keep being lost: expired"
              description: Workers die or hang, and their usage is booked as estimates.

  - interval: 1m
    input_series:
      - series: 'slotgate_config_last_reload_successful{instance="a"}'
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: SlotgateReloadRefused, eval_time: 12m}
      - alertname: SlotgateReloadRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The config file on a is not the one in force
              description: slotgate status gives the fault.

  - interval: 1m
    input_series:
      - series: 'slotgate_alert_deliveries_waiting{way="email"}'
        values: 3x9 0 3x20
    alert_rule_test:
      - {alertname: SlotgateAlertsUndelivered, eval_time: 20m}
      - alertname: SlotgateAlertsUndelivered
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, way: email}
            exp_annotations:
              summary: Alerts are not getting out by email
              description: A receiver is down. The daemon's log gives the cause.

  - interval: 1m
    input_series:
      - series: 'slotgate_shadow_mode{instance="a"}'
        values: 1x70
    alert_rule_test:
      - {alertname: SlotgateShadowMode, eval_time: 59m}
      - alertname: SlotgateShadowMode
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: Nothing has been refused on a for an hour
              description: slotgate mode enforce ends shadow mode.

  - interval: 1m
    input_series:
      - series: 'slotgate_decisions_total{instance="a",outcome="admitted"}'
        values: 0+600x50
      - series: 'slotgate_decisions_total{instance="a",outcome="rejected"}'
        values: 0+60x19 1740+600x30
    alert_rule_test:
      - {alertname: SlotgateManyRejections, eval_time: 19m}
      - alertname: SlotgateManyRejections
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: 50% of requests are rejected
              description: slotgate top shows whose, and why.

  - interval: 1m
    input_series:
      - series: 'slotgate_surges_total{tier="token"}'
        values: 3x14 4x10
    alert_rule_test:
      - {alertname: SlotgateSurge, eval_time: 14m}
      - alertname: SlotgateSurge
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, tier: token}
            exp_annotations:
              summary: A key of the token tier is far above its usual traffic
              description: The daemon's anomaly alert names it.

  - interval: 1m
    input_series:
      - series: 'slotgate_quota_used_ratio{tier="user",key="ann"}'
        values: 0.9x9 0.95x10
    alert_rule_test:
      - {alertname: SlotgateQuotaNearlySpent, eval_time: 9m}
      - alertname: SlotgateQuotaNearlySpent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, tier: user, key: ann}
            exp_annotations:
              summary: user ann has used 95% of a quota
              description: slotgate usage shows it, and slotgate topup raises it.

  - interval: 1m
    input_series:
      - series: 'slotgate_quota_forecast_exhaustion_timestamp_seconds{tier="user",key="ann"}'
        values: 18000x130
    alert_rule_test:
      - {alertname: SlotgateQuotaRunningOut, eval_time: 70m}
      - alertname: SlotgateQuotaRunningOut
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, tier: user, key: ann}
            exp_annotations:
              summary: user ann will spend a quota in 3h 0m 0s
              description: That is before its reset. slotgate usage shows it, and slotgate topup raises it.

  - name: a cluster's hosts raise each alert once between them
    interval: 1m
    input_series:
      - series: 'slotgate_cluster_info{name="eu",host="a",instance="a"}'
        values: "1x20"
      - series: 'slotgate_cluster_state{state="cut_off",instance="a"}'
        values: "0x20"
      - series: 'slotgate_cluster_awaited_hosts{instance="a"}'
        values: "1x20"
      - series: 'slotgate_cluster_silent_hosts{instance="a"}'
        values: "1x20"
      - series: 'slotgate_cluster_differing_hosts{instance="a"}'
        values: "1x20"
      - series: 'slotgate_quota_used_ratio{tier="user",key="42",quota="day",unit="tokens",instance="a"}'
        values: "0.95x20"
      - series: 'slotgate_quota_forecast_exhaustion_timestamp_seconds{tier="user",key="42",quota="day",unit="tokens",instance="a"}'
        values: "4800x20"
      - series: 'slotgate_cluster_info{name="eu",host="b",instance="b"}'
        values: "1x20"
      - series: 'slotgate_cluster_state{state="cut_off",instance="b"}'
        values: "0x20"
      - series: 'slotgate_cluster_awaited_hosts{instance="b"}'
        values: "1x20"
      - series: 'slotgate_cluster_silent_hosts{instance="b"}'
        values: "1x20"
      - series: 'slotgate_cluster_differing_hosts{instance="b"}'
        values: "1x20"
      - series: 'slotgate_quota_used_ratio{tier="user",key="42",quota="day",unit="tokens",instance="b"}'
        values: "0.5x20"
      - series: 'slotgate_quota_forecast_exhaustion_timestamp_seconds{tier="user",key="42",quota="day",unit="tokens",instance="b"}'
        values: "9000x20"
      - series: 'slotgate_cluster_info{name="eu",host="c",instance="c"}'
        values: "1x20"
      - series: 'slotgate_cluster_state{state="cut_off",instance="c"}'
        values: "1x20"
      - series: 'slotgate_cluster_awaited_hosts{instance="c"}'
        values: "0x20"
      - series: 'slotgate_cluster_silent_hosts{instance="c"}'
        values: "0x20"
      - series: 'slotgate_cluster_differing_hosts{instance="c"}'
        values: "0x20"
      - series: 'slotgate_quota_used_ratio{tier="user",key="42",quota="day",unit="tokens",instance="c"}'
        values: "0.93x20"
      - series: 'slotgate_quota_forecast_exhaustion_timestamp_seconds{tier="user",key="42",quota="day",unit="tokens",instance="c"}'
        values: "9000x20"
    alert_rule_test:
      - eval_time: 20m
        alertname: SlotgateClusterCutOff
        exp_alerts:
          - exp_labels: {severity: critical, instance: c, state: cut_off}
            exp_annotations:
              summary: "c is cut off from Redis"
              description: It admits what it holds and its reserve, and refuses the rest. slotgate status gives the cause.
      - eval_time: 20m
        alertname: SlotgateClusterRebuilding
        exp_alerts:
          - exp_labels: {severity: critical, name: eu}
            exp_annotations:
              summary: "Redis lends nothing to cluster eu until all its hosts report"
              description: slotgate hosts shows which have not. Start them, or drop those that are gone for good.
      - eval_time: 20m
        alertname: SlotgateClusterHostSilent
        exp_alerts:
          - exp_labels: {severity: warning, name: eu}
            exp_annotations:
              summary: "Silent hosts in cluster eu: 1"
              description: They keep their loans of quota, and reports lack their usage. slotgate hosts names them.
      - eval_time: 20m
        alertname: SlotgateClusterConfigsDiffer
        exp_alerts:
          - exp_labels: {severity: warning, name: eu}
            exp_annotations:
              summary: "The hosts of cluster eu have different configs"
              description: slotgate hosts shows which. Give them all the same limits, plans, keys and prices, and reload.
      - eval_time: 20m
        alertname: SlotgateQuotaNearlySpent
        exp_alerts:
          - exp_labels: {severity: warning, name: eu, tier: user, key: "42", quota: day, unit: tokens}
            exp_annotations:
              summary: "user 42 has used 95% of a quota"
              description: slotgate usage shows it, and slotgate topup raises it.
      - eval_time: 20m
        alertname: SlotgateQuotaRunningOut
        exp_alerts:
          - exp_labels: {severity: warning, name: eu, tier: user, key: "42", quota: day, unit: tokens}
            exp_annotations:
              summary: "user 42 will spend a quota in 1h 0m 0s"
              description: That is before its reset. slotgate usage shows it, and slotgate topup raises it.
