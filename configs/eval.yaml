# An evaluation on arithmetic: the chance that one of 4 answers is right, from 8.
# For a model that you trained, set generation.model_name to its folder.

eval:
  metric: pass@k
  k_value: 4
  num_tests_per_prompt: 8

generation:
  model_name: HuggingFaceTB/SmolLM2-135M-Instruct
  max_new_tokens: 32
  temperature: 0.7
  vllm_cfg:
    max_model_len: 128

data:
  dataset_name: arithmetic
  size: 128

env:
  math:
    math_verify_impl: last_number
