#include "engine/training/optimizer.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/model/weight_files.h"

namespace reins {
namespace {

constexpr const char* kWeights = "weights";
constexpr const char* kMean = "optimizer/mean";
constexpr const char* kVariance = "optimizer/variance";
constexpr const char* kProgress = "progress.json";
constexpr const char* kSteps = "optimizer_steps";

double Norm(const Tensor& flat) {
  // In two stages, since one float32 sum over a billion squares loses digits.
  const Tensor partial = at::linalg_vector_norm(flat.view({-1, ParameterLayout::kAlignment}), 2, 1);
  return at::linalg_vector_norm(partial, 2, std::nullopt, false, at::kDouble).item<double>();
}

}  // namespace

Optimizer::Optimizer(const Tensor& master, const ParameterLayout& layout, at::ScalarType compute,
                     const Kernels& kernels, const AdamWSettings& settings)
    : kernels_(kernels),
      settings_(settings),
      layout_(layout),
      state_{master.to(compute), master, at::zeros_like(master), at::zeros_like(master), at::zeros_like(master)} {}

Applied Optimizer::Step(const OptimizerRates& rates) {
  const double norm = Norm(state_.gradient);
  if (!std::isfinite(norm)) return {norm};

  const double scale = settings_.max_grad_norm ? std::min(1.0, *settings_.max_grad_norm / (norm + 1e-6)) : 1.0;
  ++steps_;
  const auto update = [&](int64_t begin, int64_t end, double weight_decay) {
    if (begin == end) return;
    const auto part = [&](const Tensor& flat) { return flat.slice(0, begin, end); };
    kernels_.AdamW(
        {part(state_.weight), part(state_.master), part(state_.gradient), part(state_.mean), part(state_.variance)},
        {rates.learning_rate, weight_decay, settings_.beta1, settings_.beta2, settings_.epsilon, scale, steps_});
  };
  update(0, layout_.matrix_elements, rates.weight_decay);
  update(layout_.matrix_elements, state_.master.numel(), settings_.decay_vectors ? rates.weight_decay : 0);
  return {norm};
}

StateWriter Optimizer::Save(bool with_moments, const Device& device) {
  std::map<std::string, Tensor> copies{{kWeights, state_.master}};
  if (with_moments) copies.insert({{kMean, state_.mean}, {kVariance, state_.variance}});
  for (auto& [name, flat] : copies) {
    Tensor& host = host_copies_[name];
    if (!host.defined() || host.use_count() > 1) host = device.HostFloats(flat.numel());  // An earlier writer has it.
    flat = host.copy_(flat);
  }
  return [copies, layout = layout_, steps = steps_](const std::filesystem::path& folder) {
    for (const auto& [name, flat] : copies) SaveTensors(folder / name, layout, flat);
    // Last, because it also syncs the folder that holds the new ones.
    WriteFileDurably(folder / kProgress, Json{{kSteps, steps}}.dump());
  };
}

void Optimizer::Load(const std::filesystem::path& folder) {
  LoadTensors(folder / kWeights, layout_, state_.master);
  state_.weight.copy_(state_.master);
  if (std::filesystem::exists(folder / kMean)) {
    LoadTensors(folder / kMean, layout_, state_.mean);
    LoadTensors(folder / kVariance, layout_, state_.variance);
    steps_ = ReadJson(folder / kProgress).at(kSteps);
  } else {
    state_.mean.zero_();
    state_.variance.zero_();
    steps_ = 0;
  }
}

}  // namespace reins
