# A short run of GRPO on GSM8K, with settings that TRL can match.

grpo:
  num_prompts_per_step: 16
  num_generations_per_prompt: 8
  max_num_steps: 16
  seed: 1
  use_leave_one_out_baseline: false  # TRL's baseline includes the response itself.

loss_fn:
  reference_policy_kl_penalty: 0

policy:
  model_name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  max_total_sequence_length: 768
  generation:
    max_new_tokens: 256
  optimizer:
    kwargs:
      lr: 2.0e-5

data:
  shuffle: false  # Every run meets the same questions at each step.
  train:
    dataset_name: gsm8k

checkpointing:
  enabled: false
