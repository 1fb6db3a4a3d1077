# For `promtool test rules`. Each case lists all that fires, so nothing else may.

rule_files: [../../../etc/prometheus/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a change of leader is no outage, and the loss of both replicas is
    interval: 1m
    input_series:
      - {series: 'nodeyard_queue_depth{instance="a"}', values: 0x4 stale}
      - {series: 'nodeyard_queue_depth{instance="b"}', values: _x6 0x4 stale}
    promql_expr_test:
      - {expr: &firing 'ALERTS{alertstate="firing"} + 0', eval_time: 6m, exp_samples: []}
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="NodeyardDown", alertstate="firing", severity="critical"}', value: 1}

  - name: each trouble, beside something harmless that looks like it
    interval: 1m
    input_series:
      - {series: nodeyard_queue_depth, values: 1x70}
      - {series: nodeyard_longest_wait_seconds, values: 0+60x70}

      # One trouble turns into another, and the leader changes.
      - {series: 'nodeyard_provider_state{provider="down", state="starting", instance="a"}', values: 1x59 stale}
      - {series: 'nodeyard_provider_state{provider="down", state="failing", instance="b"}', values: _x60 1x10}
      - {series: 'nodeyard_provider_state{provider="resting", state="paused"}', values: 1x70}
      - {series: 'nodeyard_provider_state{provider="well", state="ok"}', values: 1x70}

      - {series: 'nodeyard_alarms{code="strays"}', values: 1x70}
      - {series: 'nodeyard_alarms{code="provider-failing"}', values: 1x70}

      - {series: 'nodeyard_launch_failures_total{provider="p", label="never-boots", kind="lost"}', values: 0+1x70}
      - {series: 'nodeyard_launch_failures_total{provider="p", label="busy", kind="lost"}', values: 0+1x70}
      - {series: 'nodeyard_launch_seconds_count{provider="p", label="busy"}', values: 0+20x70}
      - {series: 'nodeyard_launch_failures_total{provider="p", label="rare", kind="lost"}', values: 0x50 2x20}

      - {series: 'nodeyard_quota_limit{provider="p", resource="cores", source="provider"}', values: 100x70}
      - {series: 'nodeyard_quota_used{provider="p", resource="cores", by="ours"}', values: 50x70}
      - {series: 'nodeyard_quota_used{provider="p", resource="cores", by="foreign"}', values: 40x70}
      - {series: 'nodeyard_quota_used{provider="p", resource="cores", by="leaked"}', values: 2x70}
      - {series: 'nodeyard_quota_limit{provider="q", resource="cores", source="provider"}', values: 100x70}
      - {series: 'nodeyard_quota_limit{provider="q", resource="cores", source="config"}', values: 10x70}
      - {series: 'nodeyard_quota_used{provider="q", resource="cores", by="ours"}', values: 10x70}
      - {series: 'nodeyard_quota_used{provider="q", resource="cores", by="leaked"}', values: 0x60 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="NodeyardProviderDown", alertstate="firing", severity="critical", provider="down"}', value: 1}
          - {labels: '{alertname="NodeyardAlarm", alertstate="firing", severity="warning", code="strays"}', value: 1}
          - {labels: '{alertname="NodeyardLongWait", alertstate="firing", severity="warning"}', value: 1}
          - {labels: '{alertname="NodeyardLaunchesFailing", alertstate="firing", severity="warning", provider="p", label="never-boots"}', value: 1}
          - {labels: '{alertname="NodeyardLeaks", alertstate="firing", severity="warning", provider="p", resource="cores"}', value: 1}
          - {labels: '{alertname="NodeyardQuotaNearlyFull", alertstate="firing", severity="info", provider="p", resource="cores"}', value: 1}
