#include "engine/training/optimizer.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/model/weight_files.h"
#include "spec/checkpoint.h"

namespace reins {
namespace {

const std::string kMean = std::string(checkpoint::kOptimizer) + "/mean";
const std::string kVariance = std::string(checkpoint::kOptimizer) + "/variance";
constexpr const char* kProgress = "progress.json";
constexpr const char* kSteps = "optimizer_steps";

}  // namespace

Optimizer::Optimizer(const std::function<void(const FlatParts&)>& start, const ParameterLayout& layout,
                     const Mesh& mesh, const at::TensorOptions& compute, const Kernels& kernels,
                     const AdamWSettings& settings)
    : kernels_(kernels),
      settings_(settings),
      layout_(layout),
      mesh_(mesh),
      gradients_(layout, mesh, compute.device()),
      master_(at::empty({layout.elements / mesh.shards.size()}, compute.dtype(at::kFloat))),
      mean_(at::zeros_like(master_)),
      variance_(at::zeros_like(master_)),
      weights_(mesh.shards.alone() && compute.dtype() == at::kFloat ? master_ : at::empty({layout.elements}, compute)) {
  start(Parts(master_));
  CopyMastersToWeights();
}

Applied Optimizer::Step(const OptimizerRates& rates) {
  const FlatParts gradient = Parts(gradients_.Finish());
  const double norm = gradients_.Norm();
  if (!std::isfinite(norm)) return {norm};

  const double scale = settings_.max_grad_norm ? std::min(1.0, *settings_.max_grad_norm / (norm + 1e-6)) : 1.0;
  ++steps_;
  const FlatParts master = Parts(master_);
  const FlatParts mean = Parts(mean_);
  const FlatParts variance = Parts(variance_);
  for (size_t i = 0; i < master.size(); ++i) {
    const double weight_decay = layout_.buckets[i].matrices || settings_.decay_vectors ? rates.weight_decay : 0;
    kernels_.AdamW(
        {OwnWeights(master[i]), master[i].values, gradient[i].values, mean[i].values, variance[i].values},
        {rates.learning_rate, weight_decay, settings_.beta1, settings_.beta2, settings_.epsilon, scale, steps_});
  }
  GatherWeights();
  return {norm};
}

void Optimizer::CopyMastersToWeights() const {
  for (const FlatPart& part : Parts(master_)) OwnWeights(part).copy_(part.values);
  GatherWeights();
}

void Optimizer::GatherWeights() const {
  const FlatParts own = Parts(master_);
  for (size_t i = 0; i < own.size(); ++i) {
    mesh_.shards.GatherInto(weights_.slice(0, layout_.buckets[i].begin, layout_.buckets[i].end), OwnWeights(own[i]));
  }
}

std::map<std::string, Tensor> Optimizer::SavedShards(bool with_moments) const {
  std::map<std::string, Tensor> shards{{checkpoint::kWeights, master_}};
  if (with_moments) shards.insert({{kMean, mean_}, {kVariance, variance_}});
  return shards;
}

void Optimizer::PrepareToSave(bool with_moments, const Device& device) {
  for (const auto& [name, shard] : SavedShards(with_moments)) {
    std::shared_future<Tensor>& host = host_copies_[name];
    if (host.valid() && host.get().use_count() == 1) continue;  // Otherwise an earlier writer has it.
    host = std::async(std::launch::async,
                      [&device, count = HostFloatsForSaving(layout_, mesh_.all)] { return device.HostFloats(count); });
  }
}

StateWriter Optimizer::Save(bool with_moments, const Device& device) {
  PrepareToSave(with_moments, device);
  std::map<std::string, StateWriter> writers;
  for (const auto& [name, shard] : SavedShards(with_moments)) {
    writers[name] = GatherForSaving(layout_, Parts(shard), mesh_.all, host_copies_.at(name).get());
  }
  return [writers, first = mesh_.all.rank() == 0, steps = steps_](const std::filesystem::path& folder) {
    for (const auto& [name, write] : writers) write(folder / name);
    // Last, because it also syncs the folder that holds the new ones.
    if (first) WriteFileDurably(folder / kProgress, Json{{kSteps, steps}}.dump());
  };
}

void Optimizer::Load(const std::filesystem::path& folder) {
  LoadTensors(folder / checkpoint::kWeights, layout_, Parts(master_));
  CopyMastersToWeights();
  if (std::filesystem::exists(folder / kMean)) {
    LoadTensors(folder / kMean, layout_, Parts(mean_));
    LoadTensors(folder / kVariance, layout_, Parts(variance_));
    steps_ = ReadJson(folder / kProgress).at(kSteps);
  } else {
    mean_.zero_();
    variance_.zero_();
    steps_ = 0;
  }
}

void Optimizer::SaveGradients(const std::filesystem::path& folder) {
  GatherForSaving(layout_, Parts(gradients_.Finish()), mesh_.all)(folder);
}

}  // namespace reins
