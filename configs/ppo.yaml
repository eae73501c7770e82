# PPO on arithmetic, with a critic that trains alone at first.
# Reins writes the questions itself. The critic starts from the policy's model.

ppo:
  num_prompts_per_step: 128
  num_generations_per_prompt: 1
  max_num_steps: 100
  ppo_epochs: 2
  policy_training_start_step: 5
  val_period: 10

policy:
  model_name: HuggingFaceTB/SmolLM2-135M-Instruct
  max_total_sequence_length: 128
  generation:
    max_new_tokens: 32
  optimizer:
    kwargs:
      lr: 5.0e-6

value:
  optimizer:
    kwargs:
      lr: 2.0e-5

data:
  train:
    dataset_name: arithmetic
    split_validation_size: 256

env:
  math:
    math_verify_impl: last_number

checkpointing:
  checkpoint_dir: results/ppo
