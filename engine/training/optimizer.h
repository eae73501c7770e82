#pragma once

#include <filesystem>
#include <future>
#include <map>

#include "engine/device/device.h"
#include "engine/engine.h"
#include "engine/training/gradients.h"

namespace reins {

// AdamW with gradient clipping. It owns the trained weights, and keeps float32 masters, because an update at a usual
// learning rate is too small to move a bfloat16 weight. A rank has a shard of the masters and the moments, updates that
// much of the weights, and gathers the rest.
class Optimizer {
 public:
  // `start` fills this rank's float32 starting weights. `layout` and `kernels` outlive it.
  Optimizer(const std::function<void(const FlatParts&)>& start, const ParameterLayout& layout, const Mesh& mesh,
            const at::TensorOptions& compute, const Kernels& kernels, const AdamWSettings& settings);

  const Tensor& flat_weights() const { return weights_; }
  Weights weights() const { return {{{0, weights_}}, gradients_.targets()}; }
  Gradients& gradients() { return gradients_; }
  int64_t steps() const { return steps_; }

  // Waits for the gradient, but not for the update.
  Applied Step(const OptimizerRates& rates);

  // As Engine::PrepareToSave, SaveState, LoadState and SaveGradients. The device outlives it.
  void PrepareToSave(bool with_moments, const Device& device);
  StateWriter Save(bool with_moments, const Device& device);
  void Load(const std::filesystem::path& folder);
  void SaveGradients(const std::filesystem::path& folder);

 private:
  FlatParts Parts(const Tensor& shard) const { return ShardParts(layout_, mesh_.shards, shard); }
  Tensor OwnWeights(const FlatPart& part) const { return weights_.narrow(0, part.begin, part.values.numel()); }
  std::map<std::string, Tensor> SavedShards(bool with_moments) const;
  void CopyMastersToWeights() const;
  void GatherWeights() const;

  const Kernels& kernels_;
  AdamWSettings settings_;
  const ParameterLayout& layout_;
  Mesh mesh_;
  Gradients gradients_;
  Tensor master_, mean_, variance_;
  Tensor weights_;  // The masters themselves, where those are whole and have the compute type.
  int64_t steps_ = 0;
  std::map<std::string, std::shared_future<Tensor>> host_copies_;  // By folder. Kept from one save to the next.
};

}  // namespace reins
