# PPO of DeepSeek-R1-Distill-Qwen-7B on competition maths, on 64 GPUs. The settings are those of NeMo RL's nightly test.

ppo:
  num_prompts_per_step: 2048
  num_generations_per_prompt: 1
  ppo_epochs: 1
  max_num_steps: 40
  val_at_start: false
  val_period: 5
  reward_scaling: {enabled: true, target_min: -1}
  adv_estimator:
    gae_lambda: 1

loss_fn:
  reference_policy_kl_penalty: 0.001
  ratio_clip_max: 0.2
  ratio_clip_c: 3
  use_importance_sampling_correction: true
  truncated_importance_sampling_type: tis
  truncated_importance_sampling_ratio: 5

value_loss_fn:
  cliprange: 0.5

policy:
  model_name: deepseek-ai/DeepSeek-R1-Distill-Qwen-7B
  train_global_batch_size: 256
  max_total_sequence_length: 10240
  generation:
    max_new_tokens: 8192
  megatron_cfg:  # Its weight decay spares biases and norms.
    enabled: true
    optimizer: {lr: 1.0e-6, weight_decay: 0.01}
    scheduler: {lr_warmup_iters: 10}

value:
  megatron_cfg:
    enabled: true
    optimizer: {lr: 2.0e-5, weight_decay: 0.01}

data:
  max_input_seq_length: 2048
  train:
    dataset_name: DAPOMath17K
  validation:
    dataset_name: DAPOMathAIME2024

env:
  math:
    math_verify_impl: dapo_math_verify

cluster:
  num_nodes: 8
  gpus_per_node: 8

checkpointing:
  checkpoint_dir: results/ppo-r1-distill-7b-math
