# GRPO on GSM8K's word problems, for one GPU.
# Without the hub, give each entry a data_path: a folder with train.jsonl and test.jsonl.

grpo:
  num_prompts_per_step: 32
  num_generations_per_prompt: 16
  val_at_start: true
  val_period: 20

policy:
  model_name: Qwen/Qwen2.5-0.5B-Instruct
  max_total_sequence_length: 768
  generation:
    max_new_tokens: 384
  optimizer:
    kwargs:
      lr: 2.0e-6

data:
  train:
    dataset_name: gsm8k
  validation:
    dataset_name: gsm8k
    split: test

checkpointing:
  checkpoint_dir: results/gsm8k
