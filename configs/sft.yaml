# Supervised fine-tuning, which teaches a small model to answer with a number alone.
# Reins writes the data itself.

sft:
  max_num_steps: 60
  val_at_start: true
  val_period: 20

policy:
  model_name: HuggingFaceTB/SmolLM2-135M-Instruct
  train_global_batch_size: 32
  max_total_sequence_length: 1024
  optimizer:
    kwargs:
      lr: 5.0e-5

data:
  add_generation_prompt: true  # Train on the replies, and not on the headers before them.
  train:
    dataset_name: arithmetic
    size: 4000
    split_validation_size: 256
  # For a file of your own, with lines such as {"input": "What is 6 * 7?", "output": "42"}:
  # train: {dataset_name: ResponseDataset, data_path: train.jsonl, split_validation_size: 0.05}

checkpointing:
  checkpoint_dir: results/sft
  save_period: 20
  metric_name: val:val_loss
  higher_is_better: false
