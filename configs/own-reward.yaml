# The quickstart with a reward of your own: a program that speaks JSON lines.

defaults: quickstart.yaml

data:
  default:
    env_name: brief

env:
  _override_: true
  brief:
    command: [python3, ../examples/reward.py]

checkpointing:
  checkpoint_dir: results/own-reward
