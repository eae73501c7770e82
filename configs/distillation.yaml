# On-policy distillation of a larger model into a small one, on arithmetic.
# The two models must have the same tokenizer.

distillation:
  max_num_steps: 100
  val_at_start: true

policy:
  model_name: HuggingFaceTB/SmolLM2-135M-Instruct
  max_total_sequence_length: 128
  generation:
    max_new_tokens: 32

teacher:
  model_name: HuggingFaceTB/SmolLM2-360M-Instruct

data:
  train:
    dataset_name: arithmetic
    split_validation_size: 256

env:
  math:
    math_verify_impl: last_number

checkpointing:
  checkpoint_dir: results/distillation
