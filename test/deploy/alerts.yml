# For `promtool test rules`. Each alert has one series that should fire it, and one that should not.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="huvm",instance="a"}', values: '0x30' }
      - { series: 'up{job="huvm",instance="b"}', values: 1x28 0 0 }
      - { series: 'huvm_job_speed_ratio{job_id="slow"}', values: 0.5x30 }
      - { series: 'huvm_job_verdict_info{job_id="slow",cause="no-peers",remedy="huvm undrain 1"}', values: 1x30 }
      - { series: 'huvm_job_speed_ratio{job_id="fast"}', values: 0.9x30 }
      - { series: 'huvm_job_thrashing{job_id="slow"}', values: 1x30 }
      - { series: 'huvm_job_thrashing{job_id="starting"}', values: 0x26 1 1 0 0 }
      - { series: 'huvm_job_held_bytes{job_id="full",tier="host"}', values: 95x30 }
      - { series: 'huvm_job_host_limit_bytes{job_id="full"}', values: 100x30 }
      - { series: 'huvm_job_held_bytes{job_id="roomy",tier="host"}', values: 50x30 }
      - { series: 'huvm_job_held_bytes{job_id="roomy",tier="card"}', values: 500x30 }
      - { series: 'huvm_job_host_limit_bytes{job_id="roomy"}', values: 100x30 }
      - { series: 'huvm_gpu_reclaim_seconds_total{UUID="GPU-a"}', values: 0+60x30 }
      - { series: 'huvm_gpu_reclaim_seconds_total{UUID="GPU-b"}', values: 0+2x30 }
      - { series: 'huvm_gpu_donor_failures_total{UUID="GPU-a"}', values: 0x25 1x4 }
      - { series: 'huvm_gpu_donor_failures_total{UUID="GPU-b"}', values: 0 1x29 }
    alert_rule_test:
      - eval_time: 30m
        alertname: HuvmDown
        exp_alerts:
          - exp_labels: { severity: warning, job: huvm, instance: a }
            exp_annotations:
              summary: The daemon on a is down. Jobs go on, without plans or leases.
      - eval_time: 30m
        alertname: HuvmJobSlowedByPaging
        exp_alerts:
          - exp_labels: { severity: info, job_id: slow }
            exp_annotations:
              summary: Job slow runs at about 50% of native speed.
              description: The cause is no-peers (huvm undrain 1).
      - eval_time: 30m
        alertname: HuvmJobThrashing
        exp_alerts:
          - exp_labels: { severity: warning, job_id: slow }
            exp_annotations:
              summary: Job slow mostly waits at faults. Give it more of its card, or suspend a neighbour.
      - eval_time: 30m
        alertname: HuvmJobNearHostLimit
        exp_alerts:
          - exp_labels: { severity: warning, job_id: full }
            exp_annotations:
              summary: Job full is near its host limit, beyond which its allocations fail.
      - eval_time: 30m
        alertname: HuvmReclaimStuck
        exp_alerts:
          - exp_labels: { severity: warning, UUID: GPU-a }
            exp_annotations:
              summary: A borrower does not give back memory of GPU-a. It may be stopped or hung.
      - eval_time: 30m
        alertname: HuvmDonorFailed
        exp_alerts:
          - exp_labels: { severity: critical, UUID: GPU-a }
            exp_annotations:
              summary: A job has dropped GPU-a as a faulty donor. Run huvm doctor.
