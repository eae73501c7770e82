# DAPO, with dynamic sampling, a penalty on long responses and an asymmetric clip.
# It trains only on questions with both right and wrong answers, and lets a token's probability rise further than it
# may fall.

defaults: grpo.yaml

grpo:
  max_num_epochs: 10
  use_leave_one_out_baseline: false
  use_dynamic_sampling: true
  batch_multiplier: 2
  reward_scaling:
    enabled: true
    target_min: -1
  reward_shaping:
    enabled: true
    max_response_length: ${policy.generation.max_new_tokens}
    overlong_buffer_length: 8

loss_fn:
  reference_policy_kl_penalty: 0
  ratio_clip_max: 0.28
  ratio_clip_c: 10

policy:
  train_global_batch_size: 64

checkpointing:
  checkpoint_dir: results/dapo
