# A benchmark of long reasoning with a heavy tail, at Qwen2.5-1.5B's shape.
bench:
  model:
    model_type: qwen2
    vocab_size: 151936
    hidden_size: 1536
    intermediate_size: 8960
    num_hidden_layers: 28
    num_attention_heads: 12
    num_key_value_heads: 2
    max_position_embeddings: 32768
    rope_theta: 1000000.0
    tie_word_embeddings: true
  prompts: 16
  generations: 8
  prompt_tokens: 256
  median: 2048
  sigma: 0.6
  cap: 8192
  steps: 3
