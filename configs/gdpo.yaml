# GDPO, which compares each part of a reward within its group on its own.
# The parts here are the right answer, the format, and an answer that is an integer.

defaults: grpo.yaml

grpo:
  use_leave_one_out_baseline: false
  adv_estimator:
    name: gdpo

policy:
  max_total_sequence_length: 192
  generation:
    max_new_tokens: 64

data:
  train:
    operators: ["+"]
    size: 4000
    env_name: math_multi_reward
    system_prompt_file: prompts/think_then_answer.txt

env: null

checkpointing:
  checkpoint_dir: results/gdpo
