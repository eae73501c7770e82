#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "spec/model_shape.h"
#include "spec/parallel.h"

namespace reins {

// A run of elements in the flat buffers of a model, seen as a vector or a row-major matrix.
struct ParameterRange {
  int64_t offset = 0;
  std::vector<int64_t> shape;  // Empty if this model lacks the parameter.

  int64_t Elements() const;
};

// A tensor under its Hugging Face name, of which a rank may hold a slice. A slice of the vocabulary can reach past the
// end, and has zeros there.
struct NamedTensor : ParameterRange {
  std::vector<int64_t> whole;  // As files have it. A slice has all dimensions after the first joined into one.
  int64_t first_row = 0;
  int64_t first_column = 0;
  int64_t copies = 1;             // How many neighbours in the tensor group hold this same slice.
  bool partial_gradients = true;  // Those add up to the gradient. Otherwise each has all of it.

  // A vector is one column.
  int64_t Columns() const { return shape.size() > 1 ? shape[1] : 1; }
  int64_t WholeColumns() const { return ParameterRange{0, whole}.Elements() / whole[0]; }
};

// Which slices a rank holds, and among how many ranks with the same slices the optimizer's state is split.
struct Slicing {
  int64_t tensor = 1;
  int64_t member = 0;
  int64_t shards = 1;

  static Slicing Of(const ParallelLayout& layout, int64_t rank) {
    return {layout.tensor, rank % layout.tensor, layout.TensorGroups()};
  }
};

// A length in a rank's slice, and in the whole tensor.
struct Extent {
  Extent(int64_t both) : own(both), whole(both) {}  // NOLINT(google-explicit-constructor)
  Extent(int64_t own, int64_t whole) : own(own), whole(whole) {}

  int64_t own;
  int64_t whole;
};

// Where each tensor lies in a flat buffer. Weights, gradients and optimizer state all use these offsets, which are the
// same on every rank.
struct ParameterLayout {
  // Each parameter starts at a multiple of this, for the widest loads; the gaps hold zeros.
  static constexpr int64_t kAlignment = 128;

  struct Part {
    std::string name;
    Extent rows;
  };

  // Tensors that travel between ranks together. It divides evenly among the shards.
  struct Bucket {
    int64_t begin = 0;
    int64_t end = 0;
    bool matrices = true;          // Or else vectors, which weight decay may spare.
    std::optional<int64_t> block;  // Set if only that block's backward pass adds to it.

    int64_t Elements() const { return end - begin; }
  };

  explicit ParameterLayout(const Slicing& slicing = {}) : slicing(slicing) {}

  // Appends the parts, one under the other, as one parameter. With no columns it is a vector.
  ParameterRange Append(const std::vector<Part>& parts, Extent columns = 0, bool partial_gradients = true);
  // Of all that was appended since the last.
  void EndBucket(bool matrices, std::optional<int64_t> block = std::nullopt);
  // Drops all from that element on, which is where a bucket begins.
  void Truncate(int64_t end);

  Slicing slicing;
  std::map<std::string, NamedTensor> by_name;
  std::vector<Bucket> buckets;
  int64_t elements = 0;
};

// Modules that read the same input, joined into one matrix: q, k and v; gate and up.
struct Projection {
  enum class Split : uint8_t { kOutputs, kInputs, kNone };  // Over a tensor group.

  ParameterRange weight;
  std::vector<ParameterLayout::Part> modules;  // Named without ".weight".
  Extent inputs = 0;
  Split split = Split::kOutputs;
  ParameterRange bias;  // The vision tower's alone: the decoder adds its bias while it rotates.
};

struct BlockParameters {
  Projection qkv, output, gate_up, down;
  ParameterRange attention_norm, mlp_norm, qkv_bias, q_norm, k_norm;
};

struct LayerNormParameters {
  ParameterRange weight, bias;
};

struct TowerBlockParameters {
  Projection qkv, output, up, down;
  LayerNormParameters attention_norm, mlp_norm;
};

struct TowerParameters {
  int64_t begin = 0;  // The tower lies last, so that a frozen one is simply cut off. The connector lies before it.
  Projection connector;
  Projection patches;
  ParameterRange positions;
  std::vector<TowerBlockParameters> blocks;
  LayerNormParameters final_norm;
};

inline constexpr const char* kScalarHead = "score.weight";

// The layout of a model.
struct ParameterTable : ParameterLayout {
  explicit ParameterTable(const ModelShape& shape, const Slicing& slicing = {});

  ModelShape share;  // The shape of this rank's slices.
  std::string embedding_name;
  ParameterRange embedding;
  Projection head;  // The embedding's range, if they are tied.
  ParameterRange final_norm;
  std::vector<BlockParameters> blocks;
  std::optional<TowerParameters> tower;
};

}  // namespace reins
