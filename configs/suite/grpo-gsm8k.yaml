# GRPO of SmolLM2-1.7B on GSM8K, for one GPU. It answers all 1,319 test questions greedily, before and after.

defaults: ../gsm8k.yaml

grpo:
  num_generations_per_prompt: 8
  max_num_steps: 40
  max_val_samples: null
  val_period: 40

loss_fn:
  reference_policy_kl_penalty: 0

policy:
  model_name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  generation:
    val_temperature: 0
  optimizer:
    kwargs:
      lr: 2.0e-5

logger:
  max_sample_log_mib: 64  # Room for every test answer.

checkpointing:
  _override_: true
  enabled: false
