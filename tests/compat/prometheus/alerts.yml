# For `promtool test rules`: in an hour of trouble each alert fires, and in an hour of health none.
rule_files: [../../../config/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="alluvion"}', values: 0x60 }
      - { series: alluvion_leaderless_partitions, values: 1x60 }
      - { series: alluvion_under_replicated_partitions, values: 1x60 }
      - { series: alluvion_damaged_reads_total, values: 0x55 1x5 }
      - { series: 'alluvion_store_errors_total{operation="put"}', values: 0+50x60 }
      - { series: 'alluvion_store_requests_total{operation="put"}', values: 0+240x60 }
      - { series: 'alluvion_produce_seconds_bucket{le="1"}', values: 0+90x60 }
      - { series: 'alluvion_produce_seconds_bucket{le="10"}', values: 0+100x60 }
      - { series: 'alluvion_produce_seconds_bucket{le="+Inf"}', values: 0+100x60 }
      - { series: alluvion_unreconciled_bytes, values: 0+1000x60 }
      - { series: alluvion_produced_bytes_total, values: 0+1000x60 }
      - { series: 'alluvion_collection_lag_epochs{topic="t",partition="0"}', values: 4+2x60 }
      - { series: 'alluvion_background_errors_total{task="checkpoint"}', values: 0+1x60 }
      - { series: alluvion_refused_connections_total, values: 0+1x60 }
      - { series: 'alluvion_group_lag_records{group="g",topic="t"}', values: 0+1000x60 }
      - { series: 'alluvion_producers{path="held"}', values: 1x60 }
      - { series: alluvion_inline_cross_zone_bytes_per_second, values: 3000000x60 }
      - { series: alluvion_write_behind_lag_seconds, values: 0+60x60 }
      - { series: 'alluvion_table_problems{table="t"}', values: 1x60 }
      - { series: 'alluvion_table_rejected_records{table="t"}', values: 0+1x60 }
      - { series: alluvion_certificate_expiry_timestamp_seconds, values: 600000x60 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: [{ labels: "{}", value: 17 }]
  - interval: 1m
    input_series:
      - { series: 'up{job="alluvion"}', values: 1x30 0 0 1x28 }
      - { series: alluvion_ready, values: 1x60 }
      - { series: alluvion_leaderless_partitions, values: 0x60 }
      - { series: alluvion_under_replicated_partitions, values: 0x30 8 8 0x28 }
      - { series: alluvion_damaged_reads_total, values: 0x60 }
      - { series: 'alluvion_store_errors_total{operation="put"}', values: 0+1x60 }
      - { series: 'alluvion_store_requests_total{operation="put"}', values: 0+240x60 }
      - { series: 'alluvion_produce_seconds_bucket{le="1"}', values: 0+100x60 }
      - { series: 'alluvion_produce_seconds_bucket{le="+Inf"}', values: 0+100x60 }
      - { series: alluvion_unreconciled_bytes, values: 500+0x60 }
      - { series: alluvion_produced_bytes_total, values: 0+1000x60 }
      - { series: 'alluvion_background_errors_total{task="checkpoint"}', values: 0x20 1x40 }
      - { series: alluvion_refused_connections_total, values: 0x60 }
      - { series: 'alluvion_group_lag_records{group="g",topic="t"}', values: 90000-1000x60 }
      - { series: 'alluvion_producers{path="held"}', values: 0x30 1 1 0x28 }
      - { series: alluvion_inline_cross_zone_bytes_per_second, values: 0x30 90000000 0x29 }
      - { series: alluvion_write_behind_lag_seconds, values: 1x60 }
      - { series: 'alluvion_table_problems{table="t"}', values: 0x30 1 1 0x28 }
      - { series: 'alluvion_table_rejected_records{table="t"}', values: 7x60 }
      - { series: alluvion_certificate_expiry_timestamp_seconds, values: 3000000x60 }
    promql_expr_test:
      - expr: max_over_time(ALERTS{alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []
