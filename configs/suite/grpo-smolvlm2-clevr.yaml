# GRPO of SmolVLM2-2.2B on CLEVR's pictures, on two GPUs. The settings are those of NeMo RL's nightly test.

grpo:
  num_prompts_per_step: 8
  num_generations_per_prompt: 16
  max_num_steps: 130

policy:
  model_name: HuggingFaceTB/SmolVLM2-2.2B-Instruct
  max_total_sequence_length: 3072
  generation:
    max_new_tokens: 1024
  optimizer:
    kwargs:
      lr: 5.0e-7
  scheduler:
    name: torch.optim.lr_scheduler.LinearLR
    kwargs: {start_factor: 0.1, total_iters: 50}

data:
  max_input_seq_length: 3072
  train:
    dataset_name: clevr-cogent
    split: train
    split_validation_size: 0.05
  validation:
    dataset_name: clevr-cogent
    split: valA
  default:
    prompt_file: ../prompts/look_then_answer.txt
    env_name: clevr-cogent

env:
  clevr-cogent:
    reward_functions:
      - {name: format, weight: 0.2}
      - {name: exact_alnum, weight: 0.8}

cluster:
  gpus_per_node: 2

checkpointing:
  checkpoint_dir: results/grpo-smolvlm2-clevr
