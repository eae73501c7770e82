# GDPO: a reward in three parts (the right answer, the format, an integer), each compared within its group on its own.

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
