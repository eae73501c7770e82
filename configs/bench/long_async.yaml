# The benchmark bench/long, with generation up to four steps ahead of training.
defaults: long.yaml

bench:
  steps: 10  # One fills the pipeline, five are timed, and four drain it.

grpo:
  async_grpo:
    enabled: true
    max_trajectory_age_steps: 4
