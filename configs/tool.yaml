# GRPO with a tool of your own, a Python function that looks a room up.
# Each row has its own table, so the answer cannot be guessed.

grpo:
  num_prompts_per_step: 16
  num_generations_per_prompt: 8
  max_rollout_turns: 2
  max_num_steps: 20
  max_num_epochs: 4
  val_at_start: true
  val_period: 5

loss_fn:
  reference_policy_kl_penalty: 0

policy:
  model_name: Qwen/Qwen2.5-0.5B-Instruct
  max_total_sequence_length: 192
  generation:
    max_new_tokens: 32
  optimizer:
    kwargs:
      lr: 5.0e-6

data:
  train:
    dataset_name: ResponseDataset
    data_path: ../examples/lookup.jsonl
    system_prompt_file: ../examples/lookup_prompt.txt
    split_validation_size: 16
    env_name: lookup

env:
  lookup:
    python: ../examples/lookup_tool.py:step
    stop_strings: ["</lookup>"]
    concurrency: 64  # Calls at once in each process, on threads.

checkpointing:
  checkpoint_dir: results/tool
