#pragma once

// Runs a model's loss on a batch, whatever made the batch. Absent masks count as all ones.
//
// Besides the loss's own metrics, both calls report global_valid_toks, global_valid_seqs and num_valid_samples. The
// last two count samples, so a preference pair counts twice.

#include <cstdint>

#include "algorithms/groups.h"

namespace reins {

// Cuts the batch, in order, into global batches, and takes an optimizer step on each at the same rates. The size counts
// samples, and divides the batch's.
// Returns the scores from before their own step, and the metrics: means over the global batches, except for extremes
// and grad_norm, which is the last one's; also lr and wd. Throws Error if a loss or gradient is not finite.
Accumulated TrainOn(TrainingGroup& model, const Batch& batch, int64_t global_batch_size, const OptimizerRates& rates);

// The loss of the whole batch, of any size, as one global batch. Trains nothing.
Accumulated EvaluateOn(TrainingGroup& model, const Batch& batch);

// Adds `weight` times each value of `part` to `whole`, except that names ending in _min or _max keep their extreme.
void MergeMetrics(const Metrics& part, double weight, Metrics& whole);

}  // namespace reins
