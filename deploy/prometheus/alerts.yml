groups:
  - name: gputrace
    # With a 5 s scrape and the agent's 10 s threshold, a stall alerts within 30 s.
    interval: 5s
    rules:
      # Only the host of a rank that writes a checkpoint knows that it is at work, and only the
      # other hosts see the stuck calls. `run` keeps the steps of one Slurm job apart.
      - alert: GpuJobStalled
        expr: |
          max by (job_id, run) (gputrace_job_stalled) == 1
          unless on (job_id, run) max by (job_id, run) (max_over_time(gputrace_job_working[12s])) == 1
        for: 5s
        labels:
          severity: critical
        annotations:
          summary: "GPU job {{ $labels.job_id }} is stalled"
          description: "Name the rank: gputrace diagnose --prometheus URL --job ID --token-file FILE"

      # A host that has only the waiting ranks of an idle server takes them for stalled.
      - alert: GpuJobWaitsForSlowRank
        expr: |
          max by (job_id, run) (gputrace_job_stalled) == 1
          unless on (job_id, run) gputrace_job_state{state="idle"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "GPU job {{ $labels.job_id }} has waited for a rank for five minutes"
          description: "See what it does: gputrace diagnose --prometheus URL --job ID --token-file FILE"

      # Such as ranks that disagree on a size, and carry on with wrong numbers.
      - alert: GpuJobError
        expr: |
          max by (job_id, run, kind) (gputrace_findings{severity="error",job_id!="",kind!="rank_dead"})
          and on (job_id, run) gputrace_job_ranks > 0
          unless on (job_id, run) gputrace_job_stalled == 1
        for: 15s
        labels:
          severity: critical
        annotations:
          summary: "GPU job {{ $labels.job_id }} is not stalled, but has {{ $labels.kind }}"
          description: "See where: gputrace diagnose --prometheus URL --job ID --token-file FILE"

      # Against the median of its own past, which a checkpoint or an evaluation does not move.
      - alert: GpuJobSlower
        expr: |
          max by (job_id, run, per) (quantile_over_time(0.5, gputrace_job_step_seconds[10m]))
            / max by (job_id, run, per) (quantile_over_time(0.5, gputrace_job_step_seconds[6h] offset 15m)) > 1.2
          and on (job_id, run, per) gputrace_job_step_seconds
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A step of GPU job {{ $labels.job_id }} takes {{ $value | printf \"%.1f\" }} times as long as it did"
          description: "See where the time goes: gputrace diagnose --prometheus URL --job ID --token-file FILE"

      - alert: GpuRankDead
        expr: sum by (job_id, instance) (gputrace_job_dead_ranks) > 0
        labels:
          severity: critical
        annotations:
          summary: "A rank of GPU job {{ $labels.job_id }} died on {{ $labels.instance }}"
          description: "See which went first: gputrace diagnose --prometheus URL --job ID --token-file FILE --since 1h"

      # The host with the fault may itself have no stuck call.
      - alert: GpuFaultWithStall
        expr: |
          time() - gputrace_kernel_fault_last_timestamp_seconds{pci!=""} < 600
          and on (instance) (
            gputrace_job_ranks and on (job_id, run) max by (job_id, run) (gputrace_job_stalled) == 1
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.pci }} of {{ $labels.instance }}, whose job is stalled"
          description: "Run gputrace klog on the host, and drain it if the device is at fault."

      # Whether or not a job is on it.
      - alert: GpuNeedsRecovery
        expr: gputrace_gpu_needs_recovery == 1
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.pci }} of {{ $labels.instance }} needs {{ $labels.recovery }}"
          description: "Drain the host, and run gputrace klog on it for the steps."

      # A port that never had a cable is down too, so only one that was active counts.
      - record: gputrace:rdma_port_lost
        expr: gputrace_rdma_port_active == 0 and max_over_time(gputrace_rdma_port_active[1d]) == 1

      - record: gputrace:rdma_hosts_just_lost
        expr: |
          count(count by (instance) (
            gputrace:rdma_port_lost and max_over_time(gputrace_rdma_port_active[30m]) == 1
          ))

      - alert: RdmaFabricOutage
        expr: gputrace:rdma_hosts_just_lost > 1
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} hosts lost an InfiniBand or RoCE port within half an hour"
          description: "Check the switches and the subnet manager before you drain any host."

      - alert: RdmaPortDown
        expr: gputrace:rdma_port_lost unless on () gputrace:rdma_hosts_just_lost > 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} port {{ $labels.port }} of {{ $labels.instance }} is down"
          description: "Check its cable and its switch port. rdma link show on the host gives its state."

      # One lost link is an event, and several are a link that flaps.
      - alert: RdmaLinkUnsound
        expr: |
          max by (instance, device, port, kind) (
            increase(gputrace_rdma_port_errors_total{kind="link_down"}[1h]) > 2
            or increase(gputrace_rdma_port_errors_total{kind="corruption"}[1h]) > 120
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} port {{ $labels.port }} of {{ $labels.instance }} keeps counting {{ $labels.kind }}"
          description: "Reseat or replace its cable and transceivers."

      - alert: GputraceAgentBlind
        expr: |
          label_replace(up{job="gputrace"} == 0, "reason", "it does not answer", "", "")
          or label_replace(gputrace_agent_view_age_seconds > 30, "reason", "its view is stale", "", "")
          or label_replace(gputrace_unreadable_processes > 0, "reason", "it cannot read a process", "", "")
          or label_replace(
            gputrace_feature_available{feature="uprobes"} == 0
            # With BPF at work and no way to attach even tried, they are turned off, as on arm64.
            unless on (instance) (
              gputrace_feature_available{feature="task_iterator"} == 1
              unless on (instance) gputrace_feature_available{feature="uprobe_multi"}
            ), "reason", "it has no probes", "", "")
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "gputrace on {{ $labels.instance }} may miss a stall: {{ $labels.reason }}"
          description: "Read the agent's log, and run gputrace doctor on the host."

      - alert: GputraceCannotSaveIncidents
        expr: increase(gputrace_incident_write_errors_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "gputrace on {{ $labels.instance }} cannot write to its state folder"
          description: "Free some space. Until the agent stops, it keeps the latest incidents in memory."
