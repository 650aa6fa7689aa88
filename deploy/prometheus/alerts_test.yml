# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 5s

tests:
  - name: a stall on any host alerts once for the job, and an idle job does not
    interval: 5s
    input_series:
      - {series: 'gputrace_job_stalled{instance="a",job_id="7"}', values: 0 0 1x10}
      - {series: 'gputrace_job_stalled{instance="b",job_id="7"}', values: 0 0 1x10}
      - {series: 'gputrace_job_stalled{instance="c",job_id="7"}', values: 0x12}
      - {series: 'gputrace_job_working{instance="c",job_id="7"}', values: 0x12}
      - {series: 'gputrace_job_stalled{instance="a",job_id="idle"}', values: 0x12}
      - {series: 'gputrace_job_working{instance="a",job_id="other"}', values: 1x12}
    alert_rule_test:
      - {eval_time: 10s, alertname: GpuJobStalled, exp_alerts: []}
      - eval_time: 15s
        alertname: GpuJobStalled
        exp_alerts:
          - exp_labels: {job_id: "7", severity: critical}
            exp_annotations:
              summary: GPU job 7 is stalled
              description: "Name the rank: gputrace diagnose --prometheus URL --job ID --token-file FILE"

  - name: a job that has become slower alerts, and one that pauses or always was slow does not
    interval: 1m
    input_series:
      - {series: 'gputrace_job_step_seconds{instance="a",job_id="7"}', values: 0.5x25 0.75x15}
      - {series: 'gputrace_job_step_seconds{instance="a",job_id="pauses"}', values: 0.5x25 9x2 0.5x12}
      - {series: 'gputrace_job_step_seconds{instance="a",job_id="slow"}', values: 9x41}
      # Its batches were timed until its optimizer first updated.
      - {series: 'gputrace_job_step_seconds{instance="a",job_id="8",per="repeat"}', values: 1x14 stale}
      - {series: 'gputrace_job_step_seconds{instance="a",job_id="8",per="update"}', values: _x15 8x26}
    alert_rule_test:
      - {eval_time: 25m, alertname: GpuJobSlower, exp_alerts: []}
      - {eval_time: 30m, alertname: GpuJobSlower, exp_alerts: []}
      - eval_time: 38m
        alertname: GpuJobSlower
        exp_alerts:
          - exp_labels: {job_id: "7", severity: warning}
            exp_annotations:
              summary: A step of GPU job 7 takes 1.5 times as long as it did
              description: "See where the time goes: gputrace diagnose --prometheus URL --job ID --token-file FILE"

  - name: a checkpoint on another host only warns, and only when it is long
    interval: 5s
    input_series:
      - {series: 'gputrace_job_stalled{instance="a",job_id="7"}', values: 1x70}
      - {series: 'gputrace_job_working{instance="a",job_id="7"}', values: 0x70}
      - {series: 'gputrace_job_working{instance="b",job_id="7"}', values: 1x10 0 1x60}
    alert_rule_test:
      - {eval_time: 1m, alertname: GpuJobStalled, exp_alerts: []}
      - {eval_time: 1m, alertname: GpuJobWaitsForSlowRank, exp_alerts: []}
      - eval_time: 5m
        alertname: GpuJobWaitsForSlowRank
        exp_alerts:
          - exp_labels: {job_id: "7", severity: warning}
            exp_annotations:
              summary: GPU job 7 has waited for a rank for five minutes
              description: "See what it does: gputrace diagnose --prometheus URL --job ID --token-file FILE"

  - name: a step that runs does not silence a stalled step of the same Slurm job
    interval: 5s
    input_series:
      - {series: 'gputrace_job_stalled{instance="a",job_id="7",run="step 0"}', values: 1x10}
      - {series: 'gputrace_job_working{instance="b",job_id="7",run="step 1"}', values: 1x10}
    promql_expr_test:
      - expr: count by (job_id, run) (ALERTS{alertname="GpuJobStalled",alertstate="firing"})
        eval_time: 15s
        exp_samples:
          - {labels: '{job_id="7",run="step 0"}', value: 1}

  - name: an idle server on two hosts raises nothing
    interval: 5s
    input_series:
      - {series: 'gputrace_job_stalled{instance="a",job_id="7"}', values: 1x80}
      - {series: 'gputrace_job_ranks{instance="a",job_id="7"}', values: 8x80}
      - {series: 'gputrace_findings{instance="a",job_id="7",kind="rank_absent",severity="error"}', values: 1x80}
      - {series: 'gputrace_job_state{instance="b",job_id="7",state="idle"}', values: 1x80}
      - {series: 'gputrace_job_working{instance="b",job_id="7"}', values: 1x80}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 6m, exp_samples: []}

  - name: an error in a job that runs, but not a warning or a job that has ended
    interval: 5s
    input_series:
      - {series: 'gputrace_job_ranks{instance="a",job_id="7"}', values: 8x10}
      - {series: 'gputrace_job_stalled{instance="a",job_id="7"}', values: 0x10}
      - {series: 'gputrace_findings{instance="a",job_id="7",kind="collective_mismatch",severity="error"}', values: 1x10}
      - {series: 'gputrace_findings{instance="a",job_id="7",kind="straggler",severity="warning"}', values: 1x10}
      - {series: 'gputrace_job_ranks{instance="a",job_id="8"}', values: 0x10}
      - {series: 'gputrace_findings{instance="a",job_id="8",kind="gpu_error",severity="error"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, job_id, kind) (ALERTS{alertstate="firing"})
        eval_time: 20s
        exp_samples:
          - {labels: '{alertname="GpuJobError",job_id="7",kind="collective_mismatch"}', value: 1}

  - name: a dead rank
    interval: 5s
    input_series:
      - {series: 'gputrace_job_dead_ranks{instance="a",job_id="7"}', values: 0 1}
      - {series: 'gputrace_job_dead_ranks{instance="b",job_id="7"}', values: 0 0}
    alert_rule_test:
      - {eval_time: 0s, alertname: GpuRankDead, exp_alerts: []}
      - eval_time: 5s
        alertname: GpuRankDead
        exp_alerts:
          - exp_labels: {job_id: "7", instance: a, severity: critical}
            exp_annotations:
              summary: A rank of GPU job 7 died on a
              description: "See which went first: gputrace diagnose --prometheus URL --job ID --token-file FILE --since 1h"

  - name: a recent fault on a host of a stalled job, but not elsewhere or long ago
    interval: 1m
    input_series:
      - {series: 'gputrace_job_stalled{instance="a",job_id="7"}', values: 1x12}
      - {series: 'gputrace_job_ranks{instance="b",job_id="7"}', values: 8x12}
      - {series: 'gputrace_job_ranks{instance="c",job_id="8"}', values: 8x12}
      - {series: 'gputrace_kernel_fault_last_timestamp_seconds{instance="b",kind="xid",pci="0000:41:00.0"}', values: 0x12}
      - {series: 'gputrace_kernel_fault_last_timestamp_seconds{instance="c",kind="xid",pci="0000:41:00.0"}', values: 0x12}
    alert_rule_test:
      - eval_time: 1m
        alertname: GpuFaultWithStall
        exp_alerts:
          - exp_labels: {instance: b, kind: xid, pci: "0000:41:00.0", severity: critical}
            exp_annotations:
              summary: xid on 0000:41:00.0 of b, whose job is stalled
              description: Run gputrace klog on the host, and drain it if the device is at fault.
      - {eval_time: 11m, alertname: GpuFaultWithStall, exp_alerts: []}

  - name: a GPU that needs a reset, with no job on it
    interval: 5s
    input_series:
      - {series: 'gputrace_gpu_needs_recovery{instance="a",pci="p",recovery="reset_gpu"}', values: 1 1}
    promql_expr_test:
      - expr: count by (alertname, instance, recovery) (ALERTS{alertstate="firing"})
        eval_time: 5s
        exp_samples:
          - {labels: '{alertname="GpuNeedsRecovery",instance="a",recovery="reset_gpu"}', value: 1}

  - name: one port goes down, then a switch; a port with no cable is nothing
    interval: 1m
    input_series:
      - {series: 'gputrace_rdma_port_active{instance="a",device="mlx5_0",port="1"}', values: 1 0x9}
      - {series: 'gputrace_rdma_port_active{instance="a",device="mlx5_1",port="1"}', values: 1 0x9}
      - {series: 'gputrace_rdma_port_active{instance="b",device="mlx5_0",port="1"}', values: 1x5 0x4}
      - {series: 'gputrace_rdma_port_active{instance="c",device="mlx5_0",port="1"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="RdmaPortDown",instance="a"}', value: 2}
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="RdmaFabricOutage"}', value: 1}

  - name: a link that flaps or corrupts, but not one that went down once or retries
    interval: 10m
    input_series:
      - {series: 'gputrace_rdma_port_errors_total{instance="a",kind="link_down"}', values: 0+1x7}
      - {series: 'gputrace_rdma_port_errors_total{instance="b",kind="corruption"}', values: 0+90x7}
      - {series: 'gputrace_rdma_port_errors_total{instance="c",kind="link_down"}', values: 7x3 8x3}
      - {series: 'gputrace_rdma_port_errors_total{instance="d",kind="timeout"}', values: 0+900x7}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="RdmaLinkUnsound"})
        eval_time: 1h
        exp_samples:
          - {labels: '{instance="a"}', value: 1}
          - {labels: '{instance="b"}', value: 1}

  - name: each way to be blind
    interval: 1m
    input_series:
      - {series: 'up{job="gputrace",instance="a"}', values: 0x3}
      - {series: 'up{job="gputrace",instance="fine"}', values: 1x3}
      - {series: 'up{job="node",instance="fine"}', values: 0x3}
      - {series: 'gputrace_agent_view_age_seconds{instance="b"}', values: 60+60x3}
      - {series: 'gputrace_unreadable_processes{instance="c"}', values: 1x3}
      - {series: 'gputrace_feature_available{instance="d",feature="uprobes"}', values: 0x3}
      - {series: 'gputrace_feature_available{instance="e",feature="uprobes"}', values: 0x3}
      - {series: 'gputrace_feature_available{instance="e",feature="uprobe_multi"}', values: 0x3}
      - {series: 'gputrace_feature_available{instance="e",feature="task_iterator"}', values: 1x3}
      - {series: 'gputrace_feature_available{instance="arm64",feature="uprobes"}', values: 0x3}
      - {series: 'gputrace_feature_available{instance="arm64",feature="task_iterator"}', values: 1x3}
      - {series: 'gputrace_feature_available{instance="fine",feature="kprobes"}', values: 0x3}
    promql_expr_test:
      - expr: count by (instance, reason) (ALERTS{alertname="GputraceAgentBlind",alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="a",reason="it does not answer"}', value: 1}
          - {labels: '{instance="b",reason="its view is stale"}', value: 1}
          - {labels: '{instance="c",reason="it cannot read a process"}', value: 1}
          - {labels: '{instance="d",reason="it has no probes"}', value: 1}
          - {labels: '{instance="e",reason="it has no probes"}', value: 1}

  - name: a full disk
    interval: 1m
    input_series:
      - {series: 'gputrace_incident_write_errors_total{instance="a"}', values: 0 0 3}
      - {series: 'gputrace_incident_write_errors_total{instance="b"}', values: 5 5 5}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="GputraceCannotSaveIncidents"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="a"}', value: 1}
