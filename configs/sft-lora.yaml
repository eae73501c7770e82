# Supervised fine-tuning of a LoRA adapter.
# `reins export results/sft-lora DIR --adapter` writes it for PEFT. For a file of your own, see sft.yaml.

defaults: sft.yaml

policy:
  dtensor_cfg:
    lora_cfg:
      enabled: true
      dim: 16
      alpha: 32
  optimizer:
    kwargs:
      lr: 5.0e-4

checkpointing:
  checkpoint_dir: results/sft-lora
