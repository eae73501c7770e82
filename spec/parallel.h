#pragma once

// How a model is spread over a job's workers.

#include <cstdint>
#include <optional>
#include <string>

#include "spec/model_shape.h"

namespace reins {

// Rank (d * context + c) * tensor + t is member t of a tensor group, and the `context` groups of replica d work on the
// same samples. The weights are split over a tensor group. Gradients and optimizer state are split over all ranks.
struct ParallelLayout {
  int64_t tensor = 1;
  int64_t context = 1;
  int64_t data = 1;

  int64_t ReplicaSize() const { return tensor * context; }
  int64_t TensorGroups() const { return context * data; }
  int64_t Ranks() const { return tensor * context * data; }

  bool operator==(const ParallelLayout&) const = default;
};

// All three cover the same ranks. The reference, and a colocated generator, take the policy's: each of its tensor
// groups generates alone. Of the teacher's replica size and the policy's, one divides the other.
struct ModelLayouts {
  ParallelLayout policy, value, teacher, reward;
};

// Trainers are the job's first ranks. Any others only generate, in tensor groups of their own.
struct JobLayout {
  ModelLayouts trainers;
  int64_t generator_tensor = 1;
};

// Why the model cannot be split over that many ranks, such as "its 28 attention heads do not divide by 8".
std::optional<std::string> TensorSplitObstacle(const ModelShape& shape, int64_t tensor);

// What each rank of a tensor group holds. With more ranks than key-value heads, neighbours hold the same one. The
// vocabulary is rounded up.
ModelShape TensorShare(const ModelShape& shape, int64_t tensor);

}  // namespace reins
