#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "spec/model_shape.h"

namespace reins {

// A run of elements in the flat buffers of a model, seen as a vector or a row-major matrix.
struct ParameterRange {
  int64_t offset = 0;
  std::vector<int64_t> shape;  // Empty if this model lacks the parameter.

  int64_t Elements() const;
};

// Projections that read the same input are joined into one matrix: q, k and v; gate and up.
struct BlockParameters {
  ParameterRange qkv, output, gate_up, down;
  ParameterRange attention_norm, mlp_norm, qkv_bias, q_norm, k_norm;
};

// Where each parameter lies. Weights, gradients and optimizer state all use these offsets.
struct ParameterTable {
  // Each parameter starts at a multiple of this, for the widest loads; the gaps hold zeros.
  static constexpr int64_t kAlignment = 128;

  explicit ParameterTable(const ModelShape& shape);

  ParameterRange embedding;
  ParameterRange head;  // The embedding's range, if they are tied.
  ParameterRange final_norm;
  std::vector<BlockParameters> blocks;

  // The same elements, as the tensors of a Hugging Face model.
  std::map<std::string, ParameterRange> by_name;

  int64_t matrix_elements = 0;  // Matrices come first, then the vectors, which weight decay may spare.
  int64_t elements = 0;
};

}  // namespace reins
