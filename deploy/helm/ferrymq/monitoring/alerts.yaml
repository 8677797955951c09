# Prometheus rules. A job is one cluster, and has "ferrymq" in its name. A node's Raft group comes from ferrymq_node.
groups:
  - name: ferrymq-nodes
    rules:
      - alert: FerryMQGroupHasNoLeader
        expr: max by (job, group) (ferrymq_leader * ferrymq_ready * on (job, instance) group_left (group) ferrymq_node) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Group {{ $labels.group }} has no leader, and serves no client.
          description: Bring a majority of its nodes back. /health/ready on each says what it lacks.

      - alert: FerryMQClusterDown
        expr: max by (job) (up{job=~".*ferrymq.*"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No node of {{ $labels.job }} can be scraped.
          description: The nodes are down, or they refuse Prometheus's user.

      # A group that has lost every disk cannot know that. Prometheus does, even if the nodes were down for days.
      - alert: FerryMQGroupFormedAnew
        expr: >-
          max by (job, group) (ferrymq_group_formed_timestamp_seconds * on (job, instance) group_left (group) ferrymq_node)
          > min by (job, group) (
            min_over_time(ferrymq_group_formed_timestamp_seconds[7d])
            * on (job, instance) group_right max_over_time(ferrymq_node[7d])
          )
          and on (job, group) time() - max by (job, group) (
            ferrymq_group_formed_timestamp_seconds * on (job, instance) group_left (group) ferrymq_node
          ) < 86400
        labels: { severity: critical }
        annotations:
          summary: Group {{ $labels.group }} has formed anew, without the data that it had.
          description: Stop it. If its volumes are only not mounted, mount them; otherwise run `ferrymq restore`.

      - alert: FerryMQNodeDown
        expr: up{job=~".*ferrymq.*"} == 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Start it. Until then, stop no other node of its group.

      # As its peers see it, since a pod that cannot be scheduled is no target.
      - alert: FerryMQMemberNotReady
        expr: max by (job, group, member) (ferrymq_member_ready * on (job, instance) group_left (group) ferrymq_node) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.member }} of group {{ $labels.group }} is not ready.
          description: The group lacks its full redundancy. `ferrymq cluster status` gives the reason.

      - alert: FerryMQMemberFallsBehind
        expr: >-
          max by (job, group, member) (
            (ferrymq_member_lag_entries > 10000 and deriv(ferrymq_member_lag_entries[5m]) > 0)
            * on (job, instance) group_left (group) ferrymq_node
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.member }} of group {{ $labels.group }} lacks {{ $value }} entries, and rising.
          description: Its disk or its network is slower than those of the others.

      - alert: FerryMQFrequentElections
        expr: max by (job, group) (changes(ferrymq_term[15m]) * on (job, instance) group_left (group) ferrymq_node) > 5
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} keeps changing its leader.
          description: Look for throttled CPUs, stalling disks and lost packets, or raise election_timeout.

      - alert: FerryMQClockJumped
        expr: max by (job, group, member) (ferrymq_member_clock_jump_seconds * on (job, instance) group_left (group) ferrymq_node) > 0
        labels: { severity: critical }
        annotations:
          summary: The clock of node {{ $labels.member }} of group {{ $labels.group }} has jumped by {{ $value | humanizeDuration }}.
          description: Correct it before clock.jump_hold has passed, or run `ferrymq cluster confirm-clock` if it is right.

      - alert: FerryMQTimeAhead
        expr: max by (job, group) (ferrymq_time_ahead_seconds * on (job, instance) group_left (group) ferrymq_node) > 5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The time of group {{ $labels.group }} is {{ $value | humanizeDuration }} ahead of its clocks.
          description: If the clocks are right, run `ferrymq cluster confirm-clock`.

  - name: ferrymq-disks
    rules:
      - alert: FerryMQRetentionHeld
        expr: max by (job, group) (ferrymq_member_floor_held * on (job, instance) group_left (group) ferrymq_node) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The log of group {{ $labels.group }} cannot be trimmed.
          description: "`ferrymq doctor` names what holds it."

      - alert: FerryMQDiskLow
        expr: ferrymq_disk_free_bytes / ferrymq_disk_bytes < 0.15
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its volume left."
          description: Old and consumed messages then make room, and after those the group refuses sends. Grow it, or lower retention.size or retention.age.

      - alert: FerryMQDiskFull
        expr: ferrymq_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: The volume of {{ $labels.instance }} is full.
          description: If that node votes, its group refuses sends. They resume once there is room.

      - alert: FerryMQDiskHangs
        expr: ferrymq_disk_stall_seconds > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A write on {{ $labels.instance }} has been unfinished for {{ $value | humanizeDuration }}.
          description: Mend or replace the disk.

      - alert: FerryMQDiskDamagesData
        expr: increase(ferrymq_repairs_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has repaired damaged data from its peers."
          description: Nothing is lost. Replace the disk if it recurs.

      - alert: FerryMQDamageNotRepaired
        expr: ferrymq_damaged_entries > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} damaged entries that no peer has supplied."
          description: Bring the other nodes back, and replace no disk meanwhile.

  - name: ferrymq-clients
    rules:
      - alert: FerryMQRefusesRequests
        expr: sum by (job, reason) (rate(ferrymq_refusals_total[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests are refused: {{ $labels.reason }}."
          description: Clients lack credentials or grants, which the audit log names, or they meet a quota or a limit.

      # Every node of a group reports the same figures, hence max.
      - alert: FerryMQConsumerLags
        expr: max by (job, consumer_group, topic) (rocketmq_consumer_lag_latency_milliseconds{is_retry="false"}) / 1000 > 900
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} is {{ $value | humanizeDuration }} behind in {{ $labels.topic }}."
          description: "`ferrymq consumer describe {{ $labels.consumer_group }}` says why."

      - alert: FerryMQTimersAreLate
        expr: max by (job, node_id) (rocketmq_timer_dequeue_latency_milliseconds) / 1000 > 10
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Timers and retries of group {{ $labels.node_id }} are {{ $value | humanizeDuration }} late.
          description: More fall due at once than the group can write, or one of its nodes is behind.

      - alert: FerryMQTransactionsStayOpen
        expr: max by (job, group) (ferrymq_oldest_transaction_age_seconds * on (job, instance) group_left (group) ferrymq_node) > 900
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} has had a transaction open for {{ $value | humanizeDuration }}.
          description: No producer answers its checks. `ferrymq transaction` shows whose it is.

      # A series can begin above zero, which increase() does not count.
      - alert: FerryMQDeadLetters
        expr: >-
          max by (job, consumer_group) (
            increase(rocketmq_send_to_dlq_messages_total[15m]) > 0
            or (rocketmq_send_to_dlq_messages_total unless rocketmq_send_to_dlq_messages_total offset 15m)
            and on (job, instance) ferrymq_ready offset 15m == 1
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} has new dead letters."
          description: "`ferrymq dlq` shows them, and delivers them again."

      - alert: FerryMQMessagesExpireUnconsumed
        expr: max by (job, consumer_group, topic) (increase(ferrymq_consumer_expired_messages_total[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Messages of {{ $labels.topic }} have expired before {{ $labels.consumer_group }} consumed them.
          description: Raise the retention, add consumers, or delete the consumer group if it is no longer used.
