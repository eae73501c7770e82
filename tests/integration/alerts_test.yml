# For `promtool test rules`. Its clock starts at 0, so a series of timestamps that rises by 60 a minute is "just now".
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: only the job that is slow by its own measure is stalled
    interval: 1m
    input_series:
      # Steps of 10 s, and none since minute 10.
      - {series: 'reins_job_step{job_id="1"}', values: 60x130}
      - {series: 'reins_job_step_seconds{job_id="1"}', values: 10x130}
      - {series: 'reins_job_last_step_timestamp_seconds{job_id="1"}', values: 0+60x10 600x120}
      # Healthy steps of 40 minutes.
      - {series: 'reins_job_step{job_id="2"}', values: 5x130}
      - {series: 'reins_job_step_seconds{job_id="2"}', values: 2400x130}
      - {series: 'reins_job_last_step_timestamp_seconds{job_id="2"}', values: 0x39 2400x39 4800x39 7200x10}
      # Quick steps, in a validation that took 30 minutes the last time.
      - {series: 'reins_job_step{job_id="3"}', values: 99x130}
      - {series: 'reins_job_step_seconds{job_id="3"}', values: 10x130}
      - {series: 'reins_job_phase_seconds{job_id="3",phase="validation"}', values: 1800x130}
      - {series: 'reins_job_last_step_timestamp_seconds{job_id="3"}', values: 0x30 1860+60x100}
      # No step yet, after a quick validation at the start.
      - {series: 'reins_job_step{job_id="4"}', values: 0x130}
      - {series: 'reins_job_phase_seconds{job_id="4",phase="validation"}', values: 5x130}
      - {series: 'reins_job_last_step_timestamp_seconds{job_id="4"}', values: 0x130}
      # It ended at minute 5.
      - {series: 'reins_job_step{job_id="5"}', values: 9x5 stale}
      - {series: 'reins_job_step_seconds{job_id="5"}', values: 10x5 stale}
      - {series: 'reins_job_last_step_timestamp_seconds{job_id="5"}', values: 0+60x5 stale}
      # Quick steps, and from minute 10 on its first validation.
      - {series: 'reins_job_step{job_id="6"}', values: 9x130}
      - {series: 'reins_job_step_seconds{job_id="6"}', values: 10x130}
      - {series: 'reins_job_phase_seconds{job_id="6",phase="validation"}', values: _x10 0+60x120}
      - {series: 'reins_job_last_step_timestamp_seconds{job_id="6"}', values: 0+60x10 600x120}
      # Still in its validation at the start.
      - {series: 'reins_job_step{job_id="7"}', values: 0x130}
      - {series: 'reins_job_phase_seconds{job_id="7",phase="validation"}', values: 0+60x130}
      - {series: 'reins_job_last_step_timestamp_seconds{job_id="7"}', values: 0x130}
    alert_rule_test:
      - {eval_time: 25m, alertname: ReinsJobStalled}
      - eval_time: 30m
        alertname: ReinsJobStalled
        exp_alerts:
          - exp_labels: {severity: critical, job_id: "1"}
            exp_annotations:
              summary: Job 1 has finished no step for 20m 0s
              description: It still holds its devices. See `reins logs 1`.
    promql_expr_test:
      - expr: count by (job_id) (count_over_time(ALERTS{alertname="ReinsJobStalled",alertstate="firing"}[3h]))
        eval_time: 119m
        exp_samples: [{labels: '{job_id="1"}', value: 1}]
      - expr: count by (job_id) (ALERTS{alertname="ReinsJobStalled",alertstate="firing"})
        eval_time: 125m
        exp_samples: [{labels: '{job_id="1"}', value: 1}, {labels: '{job_id="4"}', value: 1}]

  - name: each other alert fires when its time has come, and the passing ones end
    interval: 1m
    input_series:
      - {series: 'reins_job_restarts{job_id="1"}', values: 0x4 1x4 2x100}
      - {series: 'reins_job_restarts{job_id="2"}', values: 7x4 8x105}
      - {series: reins_failures_total, values: 3x9 4x30 0x70}
      - {series: 'reins_job_checkpoint_age_seconds{job_id="1"}', values: 13800+60x20 0+60x90}
      - {series: 'reins_node_up{node="a"}', values: 1x9 0x10 1x90}
      - {series: 'reins_node_up{node="b"}', values: 1x13 0 1x95}
      - {series: reins_queue_longest_wait_seconds, values: 21000+60x20 0x90}
      - {series: 'up{job="reins"}', values: 1x9 0x10 1x90}
      - {series: 'up{job="other"}', values: 0x110}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 9m}
      - expr: count by (alertname, job_id, node, job) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples:
          - {labels: '{alertname="ReinsJobRestarting",job_id="1"}', value: 1}
          - {labels: '{alertname="ReinsJobFailed"}', value: 1}
          - {labels: '{alertname="ReinsCheckpointOld",job_id="1"}', value: 1}
          - {labels: '{alertname="ReinsNodeLost",node="a"}', value: 1}
          - {labels: '{alertname="ReinsQueueWaitLong"}', value: 1}
          - {labels: '{alertname="ReinsControllerDown",job="reins"}', value: 1}
      # The controller restarted at minute 41, which resets its counter.
      - {expr: 'ALERTS{alertname="ReinsJobFailed"}', eval_time: 45m}
      - {expr: ALERTS, eval_time: 80m}
