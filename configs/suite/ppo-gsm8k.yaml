# PPO of SmolLM2-1.7B on GSM8K, for one 80 GB GPU. It samples an answer to all 1,319 test questions, before and after.

ppo:
  num_prompts_per_step: 256
  num_generations_per_prompt: 1
  ppo_epochs: 1
  max_num_steps: 12
  max_val_samples: null
  val_period: 12
  adv_estimator:
    gae_lambda: 1

policy:
  model_name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  max_total_sequence_length: 640
  generation:
    max_new_tokens: 320
  optimizer:
    kwargs:
      lr: 2.0e-5

value:
  optimizer:
    kwargs:
      lr: 2.0e-5

data:
  train:
    dataset_name: gsm8k
  validation:
    dataset_name: gsm8k
    split: test

checkpointing:
  enabled: false
