# The same test of GRPO on GSM8K, with Qwen2.5-0.5B.

defaults: grpo-gsm8k.yaml

grpo:
  max_num_steps: 200

policy:
  model_name: Qwen/Qwen2.5-0.5B-Instruct
  optimizer:
    kwargs:
      lr: 2.0e-6
