# DPO, which teaches a small model to prefer the right sum to a near miss.
# Reins writes the pairs itself.

dpo:
  max_num_steps: 60
  val_at_start: true
  val_period: 20
  val_batches: -1
  reference_policy_kl_penalty: 0.1
  sft_loss_weight: 0.1  # Keeps the chosen reply from growing less likely along with the rejected one.

policy:
  model_name: HuggingFaceTB/SmolLM2-135M-Instruct
  train_global_batch_size: 32
  max_total_sequence_length: 1024
  optimizer:
    kwargs:
      lr: 1.0e-5

data:
  train:
    dataset_name: arithmetic
    size: 4000
    split_validation_size: 256
  # For a file of your own, with lines such as {"prompt": "What is 6 * 7?", "chosen": "42", "rejected": "48"}:
  # train: {dataset_name: BinaryPreferenceDataset, data_path: train.jsonl, split_validation_size: 0.05}

checkpointing:
  checkpoint_dir: results/dpo
  save_period: 20
  metric_name: val:validation-default_loss
  higher_is_better: false
