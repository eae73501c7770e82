#pragma once

#include "spec/batch.h"
#include "spec/generation.h"
#include "spec/model_shape.h"

namespace reins {

// Kernels trust token ids and positions, so everything that reaches the engine is held to these. All throw InputError.
struct InputLimits {
  int64_t vocab = 0;
  int64_t sequence_length = 0;
  std::optional<VisionShape> vision;

  void Check(const Batch& batch, size_t samples_together = 1) const;
  void Check(const GroupRequest& request) const;
  void Check(const NextTurn& turn, int64_t length_before) const;
};

}  // namespace reins
