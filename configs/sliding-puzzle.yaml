# GRPO over many turns, in which the model plays the sliding puzzle, for one GPU.
# Reins draws the boards itself.

grpo:
  num_prompts_per_step: 32
  num_generations_per_prompt: 16
  max_rollout_turns: 16
  max_num_steps: 200
  val_at_start: true
  val_period: 20

policy:
  model_name: Qwen/Qwen2.5-1.5B-Instruct
  max_total_sequence_length: 1024
  generation:
    max_new_tokens: 128

env:
  sliding_puzzle_game:
    cfg:
      game_config:
        size: 3
        shuffle_moves: 4
      max_moves: 12

checkpointing:
  checkpoint_dir: results/sliding-puzzle
