sft: {max_num_steps: 3, max_num_epochs: 2}
policy:
  model_name: model
  max_total_sequence_length: 32
  train_global_batch_size: 2
  optimizer: {kwargs: {lr: 0.05}}
data:
  train: {dataset_name: ResponseDataset, data_path: rows.jsonl}
cluster: {device: cpu}
