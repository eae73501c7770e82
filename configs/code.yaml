# GRPO with Python as a tool, on products too large to do in the head.
# The model's code runs in a sandbox, which needs bubblewrap.

grpo:
  num_prompts_per_step: 16
  num_generations_per_prompt: 8
  max_rollout_turns: 4
  max_num_steps: 100
  val_at_start: true
  val_period: 20

policy:
  model_name: Qwen/Qwen2.5-0.5B-Instruct
  max_total_sequence_length: 768
  generation:
    max_new_tokens: 128
  optimizer:
    kwargs:
      lr: 2.0e-6

data:
  train:
    dataset_name: arithmetic
    operators: ["*"]
    max_operand: 9999
    split_validation_size: 256
  default:
    env_name: code
    system_prompt_file: prompts/use_python.txt

env:
  code:
    timeout_seconds: 5

checkpointing:
  checkpoint_dir: results/code
