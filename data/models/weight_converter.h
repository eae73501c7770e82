#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/safetensors.h"
#include "data/models/weight_type.h"

namespace reins {

// Adds `scale` times B A to a weight [outputs, inputs].
struct LowRankUpdate {
  const StoredTensor* a = nullptr;  // [rank, inputs]
  const StoredTensor* b = nullptr;  // [outputs, rank]
  float scale = 1;
};

// Gives tensors in one type, using every core. It holds one tensor at a time.
class WeightConverter {
 public:
  explicit WeightConverter(WeightType type) : type_(type) {}

  // The sum is taken in float32 and rounded once, to nearest even. The bytes live until the next call. Throws
  // InputError for a tensor that is not of a WeightType, and for an update of another shape.
  std::string_view Convert(const StoredTensor& weight, const std::optional<LowRankUpdate>& update = std::nullopt);

 private:
  WeightType type_;
  std::vector<char> bytes_;
};

}  // namespace reins
