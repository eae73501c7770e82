# A benchmark of long prompts and short responses, at Qwen3-0.6B's shape.
bench:
  model:
    model_type: qwen3
    vocab_size: 151936
    hidden_size: 1024
    intermediate_size: 3072
    num_hidden_layers: 28
    num_attention_heads: 16
    num_key_value_heads: 8
    head_dim: 128
    max_position_embeddings: 40960
    rope_theta: 1000000.0
    tie_word_embeddings: true
  prompts: 16
  generations: 16
  prompt_tokens: 2048
  median: 128
  sigma: 0.5
  cap: 512
  steps: 4
