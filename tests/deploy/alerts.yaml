# For `promtool test rules`: which alerts fire for which series.
rule_files: [../../deploy/helm/ferrymq/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: one group loses a node at 20m and its majority at 40m, beside a healthy one
    interval: 1m
    input_series:
      - { series: 'up{job="ferrymq", instance="a1"}', values: 1x60 }
      - { series: 'up{job="ferrymq", instance="a2"}', values: 1x19 0x40 }
      - { series: 'up{job="other", instance="x"}', values: 0x60 }
      - { series: 'ferrymq_node{job="ferrymq", instance="a1", group="a"}', values: 1x60 }
      - { series: 'ferrymq_leader{job="ferrymq", instance="a1"}', values: 1x39 0x20 }
      - { series: 'ferrymq_ready{job="ferrymq", instance="a1"}', values: 1x39 0x20 }
      - { series: 'ferrymq_member_ready{job="ferrymq", instance="a1", member="2"}', values: 1x19 0x40 }
      - { series: 'ferrymq_node{job="ferrymq", instance="b1", group="b"}', values: 1x60 }
      - { series: 'ferrymq_leader{job="ferrymq", instance="b1"}', values: 1x60 }
      - { series: 'ferrymq_ready{job="ferrymq", instance="b1"}', values: 1x60 }
      - { series: 'ferrymq_member_ready{job="ferrymq", instance="b1", member="2"}', values: 1x60 }
    promql_expr_test:
      - { eval_time: 19m, expr: ALERTS, exp_samples: [] }
      - eval_time: 30m
        expr: count by (alertname, group, member, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="FerryMQNodeDown", instance="a2"}', value: 1 }
          - { labels: '{alertname="FerryMQMemberNotReady", group="a", member="2"}', value: 1 }
      - eval_time: 42m
        expr: count by (alertname, group) (ALERTS{alertstate="firing", severity="critical"})
        exp_samples:
          - { labels: '{alertname="FerryMQGroupHasNoLeader", group="a"}', value: 1 }

  - name: a clock jumps at 10m and is believed at 25m, which leaves the time ahead, while the floor is held from 40m
    interval: 1m
    input_series:
      - { series: 'ferrymq_node{job="ferrymq", instance="a1", group="a"}', values: 1x60 }
      - { series: 'ferrymq_leader{job="ferrymq", instance="a1"}', values: 1x60 }
      - { series: 'ferrymq_ready{job="ferrymq", instance="a1"}', values: 1x60 }
      - { series: 'ferrymq_member_clock_jump_seconds{job="ferrymq", instance="a1", member="2"}', values: 0x9 3600x14 0x35 }
      - { series: 'ferrymq_time_ahead_seconds{job="ferrymq", instance="a1"}', values: 2x29 3600x30 }
      - { series: 'ferrymq_member_floor_held{job="ferrymq", instance="a1", member="1"}', values: 0x39 1x20 }
    promql_expr_test:
      - { eval_time: 9m, expr: ALERTS, exp_samples: [] }
      - eval_time: 11m
        expr: count by (alertname, group, member) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="FerryMQClockJumped", group="a", member="2"}', value: 1 }
      - eval_time: 50m
        expr: count by (alertname, group) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="FerryMQTimeAhead", group="a"}', value: 1 }
          - { labels: '{alertname="FerryMQRetentionHeld", group="a"}', value: 1 }

  - name: a first dead letter and a further one are news, and old ones are not
    interval: 1m
    input_series:
      - { series: 'ferrymq_ready{job="ferrymq", instance="a1"}', values: 1x60 }
      - { series: 'rocketmq_send_to_dlq_messages_total{job="ferrymq", instance="a1", consumer_group="old"}', values: 7x60 }
      - { series: 'rocketmq_send_to_dlq_messages_total{job="ferrymq", instance="a1", consumer_group="first"}', values: _x20 1x40 }
      - { series: 'rocketmq_send_to_dlq_messages_total{job="ferrymq", instance="a1", consumer_group="more"}', values: 7x19 8x40 }
    promql_expr_test:
      - { eval_time: 5m, expr: ALERTS, exp_samples: [] }
      - eval_time: 25m
        expr: count by (alertname, consumer_group) (ALERTS)
        exp_samples:
          - { labels: '{alertname="FerryMQDeadLetters", consumer_group="first"}', value: 1 }
          - { labels: '{alertname="FerryMQDeadLetters", consumer_group="more"}', value: 1 }
      - { eval_time: 50m, expr: ALERTS, exp_samples: [] }

  - name: one group forms anew at 20m on other pods and is restored at 40m, and one forms for the first time
    interval: 1m
    input_series:
      - { series: 'ferrymq_node{job="ferrymq", instance="a1", group="a"}', values: 1x9 stale }
      - { series: 'ferrymq_group_formed_timestamp_seconds{job="ferrymq", instance="a1"}', values: 1x9 stale }
      - { series: 'ferrymq_node{job="ferrymq", instance="a2", group="a"}', values: _x20 1x40 }
      - { series: 'ferrymq_group_formed_timestamp_seconds{job="ferrymq", instance="a2"}', values: _x20 1200x19 0x20 }
      - { series: 'ferrymq_node{job="ferrymq", instance="b1", group="b"}', values: 1x60 }
      - { series: 'ferrymq_group_formed_timestamp_seconds{job="ferrymq", instance="b1"}', values: _x20 1200x40 }
    promql_expr_test:
      - { eval_time: 19m, expr: ALERTS, exp_samples: [] }
      - eval_time: 25m
        expr: count by (alertname, group) (ALERTS)
        exp_samples:
          - { labels: '{alertname="FerryMQGroupFormedAnew", group="a"}', value: 1 }
      - { eval_time: 45m, expr: ALERTS, exp_samples: [] }

  - name: everything else goes wrong
    interval: 1m
    input_series:
      - { series: 'up{job="mq/ferrymq", instance="x"}', values: 0x30 }
      - { series: 'ferrymq_node{job="ferrymq", instance="a1", group="a"}', values: 1x30 }
      - { series: 'ferrymq_member_lag_entries{job="ferrymq", instance="a1", member="2"}', values: 0+5000x30 }
      - { series: 'ferrymq_term{job="ferrymq", instance="a1"}', values: 0+1x30 }
      - { series: 'ferrymq_disk_bytes{job="ferrymq", instance="a1"}', values: 100x30 }
      - { series: 'ferrymq_disk_free_bytes{job="ferrymq", instance="a1"}', values: 1x30 }
      - { series: 'ferrymq_disk_full{job="ferrymq", instance="a1"}', values: 1x30 }
      - { series: 'ferrymq_disk_stall_seconds{job="ferrymq", instance="a1"}', values: 0+60x30 }
      - { series: 'ferrymq_repairs_total{job="ferrymq", instance="a1"}', values: 0x9 1x20 }
      - { series: 'ferrymq_damaged_entries{job="ferrymq", instance="a1"}', values: 2x30 }
      - { series: 'ferrymq_refusals_total{job="ferrymq", instance="a1", reason="quota"}', values: 0+600x30 }
      - { series: 'rocketmq_consumer_lag_latency_milliseconds{job="ferrymq", instance="a1", is_retry="false"}', values: 0+60000x30 }
      - { series: 'rocketmq_timer_dequeue_latency_milliseconds{job="ferrymq", instance="a1"}', values: 0+60000x30 }
      - { series: 'ferrymq_oldest_transaction_age_seconds{job="ferrymq", instance="a1"}', values: 0+60x30 }
      - { series: 'ferrymq_consumer_expired_messages_total{job="ferrymq", instance="a1"}', values: 0+1x30 }
    promql_expr_test:
      # All but those of the tests above: no leader, a member that is not ready, dead letters, and a new group.
      - eval_time: 30m
        expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        exp_samples: [{ labels: "{}", value: 14 }]
