# Example alert rules for Prometheus. They expect the scrape job to be named "halfmoon".
groups:
  - name: halfmoon
    rules:
      - alert: HalfmoonDown
        expr: up{job="halfmoon"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Its log says why it stopped."

      - alert: HalfmoonTransactionsParked
        expr: halfmoon_parked_transactions > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} transactions of {{ $labels.producer_group }} ran out of checks. See halfmoon txn list --state parked."

      - alert: HalfmoonVerdictsConflict
        expr: halfmoon_conflicting_transactions > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} transactions got contradicting verdicts. See halfmoon txn list --state conflict."

      - alert: HalfmoonTransactionsStuck
        expr: halfmoon_oldest_transaction_age_seconds > 300 unless halfmoon_parked_transactions > 0
        labels: { severity: warning }
        annotations:
          summary: "A transaction of {{ $labels.producer_group }} has had no verdict for {{ $value | humanizeDuration }}. See halfmoon doctor."

      - alert: HalfmoonGroupMisconfigured
        expr: halfmoon_doctor_findings{severity="critical", kind!~".*_(transactions|disk)"} > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "A consumer group has {{ $labels.kind }}, for longer than a rolling update takes. See halfmoon doctor."

      - alert: HalfmoonGroupBehind
        expr: rocketmq_consumer_lag_latency_milliseconds / 1000 > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}."

      - alert: HalfmoonDeadLetters
        expr: halfmoon_dead_letters > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} has {{ $value }} dead letters. See halfmoon dlq list {{ $labels.consumer_group }}."

      - alert: HalfmoonDiskFilling
        expr: |
          halfmoon_disk_free_bytes / (halfmoon_disk_free_bytes + halfmoon_disk_used_bytes) < 0.15
            or predict_linear(halfmoon_disk_free_bytes[6h], 24 * 3600) < 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.node_id }} is over 85% full, or will be full within a day."

      - alert: HalfmoonDiskFull
        expr: halfmoon_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.node_id }} is nearly full, so sends are refused. See halfmoon doctor."

      - alert: HalfmoonMessagesExpiredUnconsumed
        expr: increase(halfmoon_expired_unconsumed_total[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Messages expired on {{ $labels.node_id }} before they were consumed. See halfmoon audit."

      - alert: HalfmoonDiskSlow
        expr: rate(halfmoon_sync_duration_seconds_sum[5m]) / rate(halfmoon_sync_duration_seconds_count[5m]) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A sync on {{ $labels.node_id }} takes {{ $value | humanizeDuration }}, and every send waits for one."

      - alert: HalfmoonRefusingSends
        expr: halfmoon_overloaded == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.node_id }} is so far behind that sends are refused."
