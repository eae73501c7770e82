#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "engine/device/device.h"
#include "engine/engine.h"
#include "engine/model/weights.h"
#include "spec/settings.h"
#include "spec/training.h"

namespace reins {

// AdamW with gradient clipping. It owns the trained weights, and keeps float32 masters, because an update at a usual
// learning rate is too small to move a bfloat16 weight.
class Optimizer {
 public:
  // `master` is the flat float32 starting weights. `layout` and `kernels` outlive it.
  Optimizer(const Tensor& master, const ParameterLayout& layout, at::ScalarType compute, const Kernels& kernels,
            const AdamWSettings& settings);

  Weights weights() const { return {state_.weight, state_.gradient}; }
  int64_t steps() const { return steps_; }

  void ClearGradient() const { state_.gradient.zero_(); }
  // Waits for the gradient, but not for the update.
  Applied Step(const OptimizerRates& rates);

  // As Engine::SaveState and Engine::LoadState.
  StateWriter Save(bool with_moments, const Device& device);
  void Load(const std::filesystem::path& folder);

 private:
  const Kernels& kernels_;
  AdamWSettings settings_;
  const ParameterLayout& layout_;
  AdamWState state_;
  int64_t steps_ = 0;
  std::map<std::string, Tensor> host_copies_;  // By folder. Kept from one save to the next.
};

}  // namespace reins
