# GRPO against a reward model's scores.
# For one that you trained with rm.yaml, set env.reward_model.model_name to the model/ in that job's log folder.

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
