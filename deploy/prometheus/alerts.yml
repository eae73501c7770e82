groups:
  - name: reins
    rules:
      # A job's own pace says what is too long for it: five times its longest step or validation of the past day, and
      # at least 15 minutes. Until it has shown a pace, it gets two hours. A validation that is under way counts with its
      # time up to its latest progress, so a long first one is no stall.
      - record: reins:job_stall_limit_seconds
        expr: |
          clamp_min(
            5 * max without (phase) (
              max_over_time(reins_job_step_seconds[1d]) or max_over_time(reins_job_phase_seconds{phase="validation"}[1d])
            ),
            15 * 60
          ) and reins_job_step_seconds
          or clamp_min(
            5 * max without (phase) (max_over_time(reins_job_phase_seconds{phase="validation"}[1d])),
            2 * 3600
          ) and reins_job_step
          or 0 * reins_job_step + 2 * 3600

      - alert: ReinsJobStalled
        expr: time() - reins_job_last_step_timestamp_seconds > reins:job_stall_limit_seconds
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Job {{ $labels.job_id }} has finished no step for {{ $value | humanizeDuration }}
          description: It still holds its devices. See `reins logs {{ $labels.job_id }}`.

      - alert: ReinsJobRestarting
        expr: reins_job_restarts - min_over_time(reins_job_restarts[1h]) >= 2
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.job_id }} has restarted {{ $value }} times within an hour
          description: "`reins status {{ $labels.job_id }}` names the last fault."

      - alert: ReinsJobFailed
        expr: increase(reins_failures_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A job has failed in the last 15 minutes
          description: "`reins jobs` lists it, and `reins status ID` gives the cause."

      - alert: ReinsCheckpointOld
        expr: reins_job_checkpoint_age_seconds > 4 * 3600
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.job_id }} has saved no checkpoint for {{ $value | humanizeDuration }}
          description: A fault would lose that much work. Lower checkpointing.save_period.

      - alert: ReinsNodeLost
        expr: reins_node_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Node {{ $labels.node }} is lost
          description: Its agent fell silent without leaving. Check the machine, its network and the agent's log.

      - alert: ReinsQueueWaitLong
        expr: reins_queue_longest_wait_seconds > 6 * 3600
        labels:
          severity: info
        annotations:
          summary: A job has been queued for {{ $value | humanizeDuration }}
          description: "`reins jobs` says what it waits for."

      - alert: ReinsControllerDown
        expr: up{job="reins"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The controller at {{ $labels.instance }} does not answer
          description: Jobs stop without it, and go on from their checkpoints when it is back.
