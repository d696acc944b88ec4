# The daemon must be scraped as job="huvm".
groups:
  - name: huvm
    rules:
      - alert: HuvmDown
        expr: up{job="huvm"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The daemon on {{ $labels.instance }} is down. Jobs go on, without plans or leases.
      - alert: HuvmJobSlowedByPaging
        expr: min by (instance, job_id) (avg_over_time(huvm_job_speed_ratio[5m])) < 0.75
        for: 15m
        labels: { severity: info }
        annotations:
          summary: Job {{ $labels.job_id }} runs at about {{ $value | humanizePercentage }} of native speed.
          # Looked up here, because a label that changed would start the alert's 15 minutes again.
          description: >-
            {{ with printf `huvm_job_verdict_info{instance=%q,job_id=%q,cause!="none"}` $labels.instance $labels.job_id | query -}}
            The cause is {{ . | first | label "cause" }} ({{ . | first | label "remedy" }}).
            {{- end }}
      - alert: HuvmJobThrashing
        expr: max by (instance, job_id) (avg_over_time(huvm_job_thrashing[5m])) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Job {{ $labels.job_id }} mostly waits at faults. Give it more of its card, or suspend a neighbour.
      - alert: HuvmJobNearHostLimit
        expr: huvm_job_held_bytes{tier="host"} / ignoring (tier) (huvm_job_host_limit_bytes > 0) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Job {{ $labels.job_id }} is near its host limit, beyond which its allocations fail.
      - alert: HuvmReclaimStuck
        expr: rate(huvm_gpu_reclaim_seconds_total[2m]) > 0.9
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A borrower does not give back memory of {{ $labels.UUID }}. It may be stopped or hung.
      - alert: HuvmDonorFailed
        expr: increase(huvm_gpu_donor_failures_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A job has dropped {{ $labels.UUID }} as a faulty donor. Run huvm doctor.
