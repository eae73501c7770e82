# CISPO, which clips a token's weight and not its update, so each keeps a gradient.

defaults: grpo.yaml

loss_fn:
  reference_policy_kl_penalty: 0
  use_cispo: true
  ratio_clip_min: 1
  ratio_clip_max: 4

policy:
  train_global_batch_size: 64

checkpointing:
  checkpoint_dir: results/cispo
