#pragma once

#include <cstdint>

#include "algorithms/groups.h"

namespace reins {

// Cuts the batch, in order, into global batches, and takes an optimizer step on each at the same rates.
// Returns each token's log-prob from before its own step, and the metrics: means over the global batches, except for
// extremes and grad_norm, which is the last one's. Throws Error if a loss or gradient is not finite.
Accumulated TrainOn(PolicyGroup& policy, const Batch& batch, int64_t global_batch_size, const OptimizerRates& rates);

}  // namespace reins
