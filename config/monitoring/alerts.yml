# Prometheus rules, for brokers that are scraped as one job a cluster, named alluvion or beginning so.
# docs/monitoring.md says what to do about each.
groups:
  - name: alluvion
    rules:
      - alert: AlluvionBrokerDown
        expr: up{job=~"alluvion.*"} == 0 or alluvion_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is down, or not ready."
      - alert: AlluvionPartitionsLeaderless
        expr: max by (job) (alluvion_leaderless_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions have no leader."
      - alert: AlluvionPartitionsUnderReplicated
        expr: max by (job) (alluvion_under_replicated_partitions) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions lack an in-sync replica."
      - alert: AlluvionObjectDamaged
        expr: increase(alluvion_damaged_reads_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} met a damaged or missing object."
      - alert: AlluvionStoreFailing
        expr: >
          sum by (job, instance) (rate(alluvion_store_errors_total{operation="put"}[5m]))
          / sum by (job, instance) (rate(alluvion_store_requests_total{operation="put"}[5m])) > 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over a tenth of the PUTs of {{ $labels.instance }} fail."
      - alert: AlluvionAcksSlow
        expr: histogram_quantile(0.99, rate(alluvion_produce_seconds_bucket[5m])) > 2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One in a hundred acknowledgements of {{ $labels.instance }} takes over 2 s."
      - alert: AlluvionProducerHeldBack
        expr: sum by (job) (alluvion_producers{path="held"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The wait for L0 holds {{ $value }} producers back."
      - alert: AlluvionInlineAcrossZones
        expr: sum by (job) (avg_over_time(alluvion_inline_cross_zone_bytes_per_second[10m])) > 2e6
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Inline batches cost over $100 a month between zones."
      - alert: AlluvionWriteBehindLate
        expr: alluvion_write_behind_lag_seconds > 60
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has inline batches that are not in the bucket."
      - alert: AlluvionReconcilerBehind
        # More waits than came in over the last 15 minutes.
        expr: >
          min_over_time(alluvion_unreconciled_bytes[15m])
          > 1 + increase(alluvion_produced_bytes_total[15m])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The reconciler of {{ $labels.instance }} is over 15 minutes behind."
      - alert: AlluvionCollectionHeldBack
        expr: max by (job, topic, partition) (alluvion_collection_lag_epochs) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} keeps L0 from being deleted."
      - alert: AlluvionBackgroundTaskFailing
        expr: increase(alluvion_background_errors_total[10m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The task {{ $labels.task }} keeps failing on {{ $labels.instance }}."
      - alert: AlluvionTableStuck
        expr: max by (job, table) (alluvion_table_problems) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Table {{ $labels.table }} has a problem; `alluvion table list` names it."
      - alert: AlluvionTableRejecting
        expr: max by (job, table) (delta(alluvion_table_rejected_records[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Records are going to the table {{ $labels.table }}_rejected."
      - alert: AlluvionCertificateExpiring
        expr: alluvion_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends within two weeks."
      - alert: AlluvionConnectionsRefused
        expr: increase(alluvion_refused_connections_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is at a limit on connections."
      - alert: AlluvionGroupFallingBehind
        expr: >
          max by (job, group, topic) (alluvion_group_lag_records) > 10000
          and max by (job, group, topic) (deriv(alluvion_group_lag_records[15m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is falling behind on {{ $labels.topic }}."
