# These are alert rules for Prometheus. docs/operating/prometheus.md says how to load them.
#
# The rules drop the `instance` label, so that an alert keeps firing when another replica becomes
# the leader.

groups:
  - name: nodeyard
    rules:
      # This rule does not use `up == 0`, because a healthy standby answers /metrics with 503.
      - alert: NodeyardDown
        expr: absent(nodeyard_queue_depth)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Nodeyard server is taking requests.

      - alert: NodeyardProviderDown
        expr: max without (instance, state) (nodeyard_provider_state{state!~"ok|paused|draining"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.provider }} takes no launches. `nodeyard provider list` says why."

      - alert: NodeyardAlarm
        expr: max without (instance) (nodeyard_alarms{code!~"provider-failing|provider-missing"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The alarm {{ $labels.code }} is raised. `nodeyard status` says why."

      - alert: NodeyardLongWait
        expr: max without (instance) (nodeyard_longest_wait_seconds) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: A lease has waited over 15 minutes for capacity. `nodeyard explain` says why.

      - alert: NodeyardLaunchesFailing
        expr: |
          sum without (instance, kind) (increase(nodeyard_launch_failures_total[30m])) >= 5
          unless
          sum without (instance, kind) (increase(nodeyard_launch_failures_total[30m]))
            <= sum without (instance) (increase(nodeyard_launch_seconds_count[30m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Most launches of {{ $labels.label }} on {{ $labels.provider }} fail."

      - alert: NodeyardLeaks
        expr: max without (instance, by) (nodeyard_quota_used{by="leaked"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Leaks on {{ $labels.provider }} still hold {{ $labels.resource }}."

      - alert: NodeyardQuotaNearlyFull
        expr: |
          sum without (instance, by) (nodeyard_quota_used)
            > 0.9 * max without (instance, source) (nodeyard_quota_limit{source="provider"})
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Over 90% of the {{ $labels.resource }} of {{ $labels.provider }} are in use."
