# ProRLv2: Reinforce++ with a group baseline, dynamic sampling and a light KL penalty.
# A response that is cut off gets no reward.

defaults: grpo.yaml

grpo:
  max_num_epochs: 10
  use_dynamic_sampling: true
  batch_multiplier: 1.5
  adv_estimator:
    name: reinforce_plus_plus
  reward_shaping:
    enabled: true
    stop_properly_penalty_coef: 0

loss_fn:
  reference_policy_kl_type: k2
  reference_policy_kl_penalty: 1.0e-4
  ratio_clip_max: 0.27
  use_importance_sampling_correction: true
  truncated_importance_sampling_type: icepop
  truncated_importance_sampling_ratio_min: 0.5
  truncated_importance_sampling_ratio: 5

checkpointing:
  checkpoint_dir: results/prorl
