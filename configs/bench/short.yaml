# A benchmark of many short responses, at Qwen2.5-1.5B's shape.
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
  prompts: 32
  generations: 16
  prompt_tokens: 128
  median: 256
  sigma: 0.5
  cap: 1024
  steps: 4
