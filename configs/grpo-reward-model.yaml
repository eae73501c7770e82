# GRPO against a reward model's scores. For one that you trained with rm.yaml, name the model folder of that job's log.

defaults: grpo.yaml

data:
  default:
    env_name: reward_model

env:
  _override_: true
  reward_model:
    model_name: Skywork/Skywork-Reward-V2-Qwen3-0.6B
    max_model_len: 512

checkpointing:
  checkpoint_dir: results/grpo-reward-model
