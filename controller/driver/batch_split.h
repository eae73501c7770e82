#pragma once

#include <cstdint>
#include <vector>

#include "spec/batch.h"
#include "spec/model_shape.h"

namespace reins {

// What a model spends on a sequence, in units of one token's matrix products.
struct SequenceCost {
  static SequenceCost Of(const ModelShape& shape);

  // Of `tokens` that follow `earlier` ones.
  double operator()(int64_t earlier, int64_t tokens) const;

  double attention = 0;  // For one token to attend to one other.
};

// The samples of each replica, in rising order, such that all finish at about the same time. A replica pays for a
// prompt once, so a group is split only where it does not fit whole. Each run of `together` samples, such as a
// preference pair, stays whole. The dearest replica exceeds the mean by at most one such run with its prompts.
std::vector<std::vector<int32_t>> SplitBatch(const Batch& batch, int64_t replicas, int32_t together,
                                             const SequenceCost& cost);

}  // namespace reins
