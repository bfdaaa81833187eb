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

      - alert: SlotgateQuotaNearlySpent
        expr: slotgate_quota_used_ratio > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tier }} {{ $labels.key }} has used {{ $value | humanizePercentage }} of a quota"
          description: slotgate usage shows it, and slotgate topup raises it.

      - alert: SlotgateQuotaRunningOut
        expr: slotgate_quota_forecast_exhaustion_timestamp_seconds - time() < 4 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tier }} {{ $labels.key }} will spend a quota in {{ $value | humanizeDuration }}"
          description: That is before its reset. slotgate usage shows it, and slotgate topup raises it.
