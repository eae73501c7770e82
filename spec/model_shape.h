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

struct YarnRopeScaling {
  double factor = 1;
  int64_t original_max_positions = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  double attention_factor =
      1;  // Multiplies the cosines and sines. Already worked out, where the config leaves it open.
};

// SmolVLM's SigLIP encoder, and the connector that turns its patches into the decoder's embeddings.
struct VisionShape {
  int64_t width = 0;
  int64_t mlp_width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t tile = 0;   // The side of a tile, in pixels.
  int64_t patch = 0;  // The side of a patch. Pixels past the last whole one are not read.
  int64_t merge = 0;  // A square of patches with this side becomes one token: scale_factor.
  double norm_epsilon = 1e-6;
  int32_t image_token = 0;

  int64_t PatchesAcross() const { return tile / patch; }
  int64_t PatchesPerTile() const { return PatchesAcross() * PatchesAcross(); }
  int64_t TokensPerTile() const { return PatchesPerTile() / (merge * merge); }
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
  std::optional<YarnRopeScaling> yarn;
  // A value or reward model: one output a position, from `score.weight` [1, width], in place of the vocabulary's.
  // The job decides this, not config.json.
  bool scalar_head = false;
  std::optional<VisionShape> vision;

  int64_t QueryWidth() const { return heads * head_dim; }
  int64_t KvWidth() const { return kv_heads * head_dim; }
  int64_t QkvWidth() const { return QueryWidth() + (2 * KvWidth()); }
};

// The models of one job.
struct JobShapes {
  ModelShape policy;
  std::optional<ModelShape> value;
  std::optional<ModelShape> teacher;
  std::optional<ModelShape> reward;  // With a scalar head. It reads ids of its own tokenizer.
};

// Reads the content of a config.json, with transformers' defaults for absent fields. An architecture or setting that
// is not implemented throws InputError, naming it and `source`.
ModelShape ParseModelShape(const Json& config, const std::string& source);

}  // namespace reins
