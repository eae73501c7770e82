# A reward model, which learns to score the right sum above a near miss.
# Reins writes the pairs itself.

rm:
  max_num_steps: 100
  max_num_epochs: 3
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
  train:
    dataset_name: arithmetic
    size: 1400
    max_operand: 30
    split_validation_size: 256
  # For a file of your own, with lines such as {"prompt": "What is 6 * 7?", "chosen": "42", "rejected": "48"}:
  # train: {dataset_name: BinaryPreferenceDataset, data_path: train.jsonl, split_validation_size: 0.05}

checkpointing:
  checkpoint_dir: results/rm
  save_period: 20
  metric_name: val:validation-default_loss
  higher_is_better: false
