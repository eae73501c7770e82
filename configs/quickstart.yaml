# A first run, which teaches a 135M model to add and subtract, even on CPUs.
# Reins writes the questions itself, and validates on ones that training never sees.

grpo:
  num_prompts_per_step: 16
  num_generations_per_prompt: 8
  max_num_steps: 15
  val_at_start: true
  val_period: 5

loss_fn:
  reference_policy_kl_penalty: 0

policy:
  model_name: HuggingFaceTB/SmolLM2-135M-Instruct
  max_total_sequence_length: 128
  generation:
    max_new_tokens: 32
    val_temperature: 0
  optimizer:
    kwargs:
      lr: 2.0e-5

data:
  train:
    dataset_name: arithmetic
    size: 2000
    operators: ["+", "-"]
    max_operand: 50
    split_validation_size: 256

env:
  math:
    math_verify_impl: last_number

checkpointing:
  checkpoint_dir: results/quickstart
  save_period: 15
