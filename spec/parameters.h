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

// Where each tensor lies in a flat buffer. Weights, gradients and optimizer state all use these offsets.
struct ParameterLayout {
  // Each parameter starts at a multiple of this, for the widest loads; the gaps hold zeros.
  static constexpr int64_t kAlignment = 128;

  struct Part {
    std::string name;
    int64_t rows;
  };

  // Appends the parts, one under the other, as one parameter. With no columns it is a vector.
  ParameterRange Append(const std::vector<Part>& parts, int64_t columns = 0);

  std::map<std::string, ParameterRange> by_name;  // Hugging Face's names.
  int64_t matrix_elements = 0;  // Matrices come first, then the vectors, which weight decay may spare.
  int64_t elements = 0;
};

// Modules that read the same input, joined into one matrix: q, k and v; gate and up.
struct Projection {
  ParameterRange weight;
  std::vector<ParameterLayout::Part> modules;  // Named without ".weight".
};

struct BlockParameters {
  Projection qkv, output, gate_up, down;
  ParameterRange attention_norm, mlp_norm, qkv_bias, q_norm, k_norm;
};

inline constexpr const char* kScalarHead = "score.weight";

// The layout of a whole model.
struct ParameterTable : ParameterLayout {
  explicit ParameterTable(const ModelShape& shape);

  ParameterRange embedding;
  Projection head;  // The embedding's range, if they are tied.
  ParameterRange final_norm;
  std::vector<BlockParameters> blocks;
};

}  // namespace reins
