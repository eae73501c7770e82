# GSPO, which has one importance ratio for a whole response.
# That varies far less than a token's, so the clip range is narrow.

defaults: grpo.yaml

loss_fn:
  reference_policy_kl_penalty: 0
  sequence_level_importance_ratios: true
  token_level_loss: false
  ratio_clip_min: 3.0e-4
  ratio_clip_max: 4.0e-4

policy:
  train_global_batch_size: 64

checkpointing:
  checkpoint_dir: results/gspo
