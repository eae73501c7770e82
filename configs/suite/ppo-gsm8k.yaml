# PPO of SmolLM2-1.7B on GSM8K for a few minutes of one H100, tested by sampling on all 1,319 test questions.

ppo:
  num_prompts_per_step: 256
  num_generations_per_prompt: 1
  ppo_epochs: 1
  max_num_steps: 40
  max_val_samples: null
  val_period: 20
  adv_estimator:
    gae_lambda: 1

policy:
  model_name: HuggingFaceTB/SmolLM2-1.7B-Instruct
  max_total_sequence_length: 640
  generation:
    max_new_tokens: 320
  optimizer:
    kwargs:
      lr: 1.0e-5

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
