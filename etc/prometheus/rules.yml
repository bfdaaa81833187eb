# Alert rules for Slotgate. Test them with: promtool test rules rules_test.yml
groups:
  - name: slotgate
    rules:
      - alert: SlotgateDown
        expr: up{job="slotgate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "slotgated on {{ $labels.instance }} does not answer"
          description: Workers go on deciding, but nothing is booked until it is back.

      - alert: SlotgateLedgerFailing
        expr: slotgate_ledger_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Usage on {{ $labels.instance }} is not reaching the disk"
          description: /healthz gives the cause. Once the room for leases is used up, acquire is refused.

      - alert: SlotgateRefusingForRoom
        expr: rate(slotgate_rejections_total{reason="full"}[5m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "New keys or leases find no room in the {{ $labels.tier }} tier"
          description: Raise capacity in the config.

      - alert: SlotgateTierNearlyFull
        expr: slotgate_keys / slotgate_keys_capacity > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.tier }} tier is {{ $value | humanizePercentage }} full"
          description: Raise capacity in the config.

      - alert: SlotgateLeasesNearlyFull
        expr: sum without (state) (slotgate_leases) / slotgate_leases_capacity > 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The room for leases is {{ $value | humanizePercentage }} full"
          description: Raise capacity.leases, or find the callers that never settle.

      - alert: SlotgateLeasesLost
        expr: rate(slotgate_leases_lost_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Leases keep being lost: {{ $labels.cause }}"
          description: Workers die or hang, and their usage is booked as estimates.

      - alert: SlotgateReloadRefused
        expr: slotgate_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The config file on {{ $labels.instance }} is not the one in force"
          description: slotgate status gives the fault.

      - alert: SlotgateAlertsUndelivered
        expr: slotgate_alert_deliveries_waiting > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Alerts are not getting out by {{ $labels.way }}"
          description: A receiver is down. The daemon's log gives the cause.

      - alert: SlotgateShadowMode
        expr: slotgate_shadow_mode == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nothing has been refused on {{ $labels.instance }} for an hour"
          description: slotgate mode enforce ends shadow mode.

      - alert: SlotgateManyRejections
        expr: |
          sum without (outcome) (rate(slotgate_decisions_total{outcome="rejected"}[5m]))
            / sum without (outcome) (rate(slotgate_decisions_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are rejected"
          description: slotgate top shows whose, and why.

      - alert: SlotgateSurge
        expr: increase(slotgate_surges_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "A key of the {{ $labels.tier }} tier is far above its usual traffic"
          description: The daemon's anomaly alert names it.

      # Every host of a cluster shows the whole cluster's use of a quota, as it last heard of it. So
      # these two take one figure for each cluster, and one for each host that is in none.
      - alert: SlotgateQuotaNearlySpent
        expr: |
          (slotgate_quota_used_ratio unless on (job, instance) slotgate_cluster_info
            or max by (job, name, tier, key, quota, unit, model) (
              slotgate_quota_used_ratio * on (job, instance) group_left (name) slotgate_cluster_info
            )) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tier }} {{ $labels.key }} has used {{ $value | humanizePercentage }} of a quota"
          description: slotgate usage shows it, and slotgate topup raises it.

      - alert: SlotgateQuotaRunningOut
        expr: |
          (slotgate_quota_forecast_exhaustion_timestamp_seconds unless on (job, instance) slotgate_cluster_info
            or min by (job, name, tier, key, quota, unit, model) (
              slotgate_quota_forecast_exhaustion_timestamp_seconds
                * on (job, instance) group_left (name) slotgate_cluster_info
            )) - time() < 4 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tier }} {{ $labels.key }} will spend a quota in {{ $value | humanizeDuration }}"
          description: That is before its reset. slotgate usage shows it, and slotgate topup raises it.

      - alert: SlotgateClusterCutOff
        expr: slotgate_cluster_state{state="cut_off"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is cut off from Redis"
          description: It admits what it holds and its reserve, and refuses the rest. slotgate status gives the cause.

      - alert: SlotgateClusterRebuilding
        expr: |
          max by (job, name) (
            slotgate_cluster_awaited_hosts * on (job, instance) group_left (name) slotgate_cluster_info
          ) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Redis lends nothing to cluster {{ $labels.name }} until all its hosts report"
          description: slotgate hosts shows which have not. Start them, or drop those that are gone for good.

      - alert: SlotgateClusterHostSilent
        expr: |
          max by (job, name) (
            slotgate_cluster_silent_hosts * on (job, instance) group_left (name) slotgate_cluster_info
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Silent hosts in cluster {{ $labels.name }}: {{ $value }}"
          description: They keep their loans of quota, and reports lack their usage. slotgate hosts names them.

      - alert: SlotgateClusterConfigsDiffer
        expr: |
          max by (job, name) (
            slotgate_cluster_differing_hosts * on (job, instance) group_left (name) slotgate_cluster_info
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The hosts of cluster {{ $labels.name }} have different configs"
          description: slotgate hosts shows which. Give them all the same limits, plans, keys and prices, and reload.
