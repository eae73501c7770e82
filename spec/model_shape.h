#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/json.h"

namespace reins {

struct Llama3RopeScaling {
  double factor = 1;
  double low_freq_factor = 1;
  double high_freq_factor = 1;
  int64_t original_max_positions = 0;
};

// Llama, Qwen2 and Qwen3, as settings of one decoder.
struct ModelShape {
  int64_t vocab = 0;
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t max_positions = 0;
  bool qkv_bias = false;  // Qwen2.
  bool qk_norm = false;   // Qwen3.
  bool tied_embeddings = false;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
  std::optional<Llama3RopeScaling> rope_scaling;

  int64_t QueryWidth() const { return heads * head_dim; }
  int64_t KvWidth() const { return kv_heads * head_dim; }
  int64_t QkvWidth() const { return QueryWidth() + (2 * KvWidth()); }
};

// Reads the content of a config.json, with transformers' defaults for absent fields. An architecture or setting that
// is not implemented throws InputError, naming it and `source`.
ModelShape ParseModelShape(const Json& config, const std::string& source);

}  // namespace reins
