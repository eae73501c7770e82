#include "engine/training/optimizer.h"

#include <algorithm>
#include <cmath>

namespace reins {
namespace {

double Norm(const Tensor& flat) {
  // In two stages, since one float32 sum over a billion squares loses digits.
  const Tensor partial = at::linalg_vector_norm(flat.view({-1, ParameterTable::kAlignment}), 2, 1);
  return at::linalg_vector_norm(partial, 2, std::nullopt, false, at::kDouble).item<double>();
}

}  // namespace

Optimizer::Optimizer(const Tensor& master, int64_t matrix_elements, at::ScalarType compute, const Kernels& kernels,
                     const AdamWSettings& settings)
    : kernels_(kernels),
      settings_(settings),
      matrix_elements_(matrix_elements),
      state_{master.to(compute), master, at::zeros_like(master), at::zeros_like(master), at::zeros_like(master)} {}

Applied Optimizer::Step(const OptimizerRates& rates) {
  const double norm = Norm(state_.gradient);
  if (!std::isfinite(norm)) return {norm};

  const double scale = settings_.max_grad_norm ? std::min(1.0, *settings_.max_grad_norm / (norm + 1e-6)) : 1.0;
  ++steps_;
  const auto update = [&](int64_t begin, int64_t end, double weight_decay) {
    const auto part = [&](const Tensor& flat) { return flat.slice(0, begin, end); };
    kernels_.AdamW(
        {part(state_.weight), part(state_.master), part(state_.gradient), part(state_.mean), part(state_.variance)},
        {rates.learning_rate, weight_decay, settings_.beta1, settings_.beta2, settings_.epsilon, scale, steps_});
  };
  update(0, matrix_elements_, rates.weight_decay);
  update(matrix_elements_, state_.master.numel(), settings_.decay_vectors ? rates.weight_decay : 0);
  return {norm};
}

}  // namespace reins
