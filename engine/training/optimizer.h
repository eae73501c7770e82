#pragma once

#include "engine/model/weights.h"
#include "spec/settings.h"
#include "spec/training.h"

namespace reins {

// AdamW with gradient clipping. It owns the trained weights, and keeps float32 masters, because an update at a usual
// learning rate is too small to move a bfloat16 weight.
class Optimizer {
 public:
  // `master` is the flat float32 starting weights. `kernels` outlives it.
  Optimizer(const Tensor& master, int64_t matrix_elements, at::ScalarType compute, const Kernels& kernels,
            const AdamWSettings& settings);

  Weights weights() const { return {state_.weight, state_.gradient}; }
  int64_t steps() const { return steps_; }

  void ClearGradient() const { state_.gradient.zero_(); }
  // Waits for the gradient, but not for the update.
  Applied Step(const OptimizerRates& rates);

 private:
  const Kernels& kernels_;
  AdamWSettings settings_;
  int64_t matrix_elements_;
  AdamWState state_;
  int64_t steps_ = 0;
};

}  // namespace reins
