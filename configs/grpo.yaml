# GRPO on arithmetic, and the base of the other GRPO variants.
# Reins writes the questions itself. For your own task, change policy.model_name and data.train.

grpo:
  num_prompts_per_step: 16
  num_generations_per_prompt: 8
  max_num_steps: 100
  val_at_start: true

policy:
  model_name: HuggingFaceTB/SmolLM2-135M-Instruct
  max_total_sequence_length: 128
  generation:
    max_new_tokens: 32
  optimizer:
    kwargs:
      lr: 1.0e-5

data:
  train:
    dataset_name: arithmetic
    split_validation_size: 256

env:
  math:
    math_verify_impl: last_number

checkpointing:
  checkpoint_dir: results/grpo
