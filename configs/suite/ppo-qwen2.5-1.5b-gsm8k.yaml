# PPO of Qwen2.5-1.5B on GSM8K, on eight GPUs. The settings are those of NeMo RL's nightly test.

ppo:
  num_prompts_per_step: 1024
  num_generations_per_prompt: 1
  ppo_epochs: 1
  max_num_epochs: 15
  max_num_steps: 100
  val_period: 1
  overlong_filtering: true
  adv_estimator:
    gae_lambda_policy: 1
    gae_lambda_value: 1

loss_fn:
  ratio_clip_max: 0.2
  ratio_clip_c: 3

value_loss_fn:
  cliprange: 0.5

policy:
  model_name: Qwen/Qwen2.5-1.5B-Instruct
  train_global_batch_size: 256
  max_total_sequence_length: 1024
  generation:
    max_new_tokens: 512
  megatron_cfg:  # Its weight decay spares biases and norms.
    enabled: true
    optimizer: {lr: 1.0e-6, weight_decay: 0.01}

value:
  megatron_cfg:
    enabled: true
    optimizer: {lr: 1.0e-5}
    scheduler: {start_weight_decay: 0.1, end_weight_decay: 0.1}

data:
  max_input_seq_length: 512
  train:
    dataset_name: gsm8k
  validation:
    dataset_name: gsm8k
    split: test
  default:
    system_prompt_file: ../prompts/think_then_answer.txt

cluster:
  gpus_per_node: 8

checkpointing:
  checkpoint_dir: results/ppo-qwen2.5-1.5b-gsm8k
