# GRPO that trains a LoRA adapter.
# The reference is the same weights with the adapter off.

defaults: grpo.yaml

policy:
  dtensor_cfg:
    lora_cfg:
      enabled: true
  optimizer:
    kwargs:
      lr: 1.0e-4

checkpointing:
  checkpoint_dir: results/grpo-lora
