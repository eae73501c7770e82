# GRPO on CLEVR's questions about pictures, for one 80 GB GPU.

grpo:
  num_prompts_per_step: 8
  num_generations_per_prompt: 16
  max_num_steps: 200
  val_at_start: true
  val_period: 20

policy:
  model_name: HuggingFaceTB/SmolVLM2-2.2B-Instruct
  max_total_sequence_length: 2048  # A picture takes about 1,100 of these.
  freeze_vision_tower: false
  generation:
    max_new_tokens: 512
  optimizer:
    kwargs:
      lr: 5.0e-7

data:
  train:
    dataset_name: clevr-cogent
    split: train
  validation:
    dataset_name: clevr-cogent
    split: valA
  # For a file of your own, with lines such as {"image": "pictures/1.png", "input": "How many cubes?", "output": "3"}:
  # train: {dataset_name: ResponseDataset, data_path: train.jsonl, split_validation_size: 256}
  # validation: null
  default:
    prompt_file: prompts/look_then_answer.txt
    env_name: vlm

env:
  vlm:
    reward_functions:
      - {name: format, weight: 0.2}
      - {name: exact_alnum, weight: 0.8}

checkpointing:
  checkpoint_dir: results/vision
