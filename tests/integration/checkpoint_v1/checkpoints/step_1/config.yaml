sft:
  max_num_steps: 3
  max_num_epochs: 2
  seed: 42
  only_unmask_final: false
  val_period: 0
policy:
  model_name: /tmp/job/model
  max_total_sequence_length: 32
  train_global_batch_size: 2
  optimizer:
    kwargs:
      lr: 0.05
      weight_decay: 0.1
      betas: [0.9, 0.98]
      eps: 1.0e-05
  tokenizer:
    chat_template_kwargs: {}
    chat_template: default
  hf_config_overrides: {}
  precision: auto
  micro_batch_tokens: null
  max_grad_norm: 1.0
data:
  train:
    dataset_name: ResponseDataset
    data_path: /tmp/job/rows.jsonl
    input_key: input
    output_key: output
    prompt_file: null
    system_prompt_file: null
    repeat: 1
    split_validation_size: 0.0
  shuffle: true
  add_bos: true
  add_eos: true
  add_generation_prompt: false
  max_input_seq_length: null
cluster:
  device: cpu
  num_nodes: 1
  gpus_per_node: 1
  memory_limit_gib: null
checkpointing:
  checkpoint_dir: /tmp/job/checkpoints
  checkpoint_must_save_by: "0:0:0:0"
  enabled: true
  save_period: 10
  keep_top_k: 3
  ft_save_period: null
  ft_keep_latest_k: null
  save_optimizer: true
  save_consolidated: false
  allow_changes: false
  metric_name: null
logger:
  log_dir: /tmp/job/logs
  num_val_samples_to_print: 0
  tensorboard_enabled: false
  max_sample_log_mib: 16.0
