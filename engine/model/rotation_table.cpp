#include "engine/model/rotation_table.h"

#include <algorithm>
#include <cmath>
#include <numbers>

// The arithmetic is float32 and in transformers' order: at far positions its rounding is part of the model.

namespace reins {
namespace {

// Both scalings slow the rotations that turn few times within the trained context, keep the fast ones, and blend
// those between.

Tensor Llama3Frequencies(const Tensor& periods, const Llama3RopeScaling& scaling) {
  const Tensor frequencies = periods.reciprocal();
  const Tensor turns = frequencies * (static_cast<double>(scaling.original_max_positions) / (2 * std::numbers::pi));
  const Tensor kept =
      ((turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor)).clamp(0, 1);
  return (1 - kept) * frequencies / scaling.factor + kept * frequencies;
}

Tensor YarnFrequencies(const Tensor& periods, const ModelShape& shape) {
  const YarnRopeScaling& yarn = *shape.yarn;
  const auto head_dim = static_cast<double>(shape.head_dim);
  const auto pair_that_turns = [&](double turns) {
    const double period = static_cast<double>(yarn.original_max_positions) / (turns * 2 * std::numbers::pi);
    return head_dim * std::log(period) / (2 * std::log(shape.rope_theta));
  };
  const double fast = pair_that_turns(yarn.beta_fast);
  const double slow = pair_that_turns(yarn.beta_slow);
  const double first = std::max(yarn.truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(yarn.truncate ? std::ceil(slow) : slow, head_dim - 1);
  const Tensor kept =
      1 - ((at::arange(periods.numel(), at::kFloat) - first) / (last == first ? 1e-3 : last - first)).clamp(0, 1);
  return (yarn.factor * periods).reciprocal() * (1 - kept) + periods.reciprocal() * kept;
}

}  // namespace

Tensor RotationTable(const ModelShape& shape, int64_t positions) {
  const Tensor periods = at::pow(shape.rope_theta, at::arange(0, shape.head_dim, 2, at::kFloat) / shape.head_dim);
  Tensor frequencies = periods.reciprocal();
  if (shape.rope_scaling) frequencies = Llama3Frequencies(periods, *shape.rope_scaling);
  if (shape.yarn) frequencies = YarnFrequencies(periods, shape);
  const Tensor angles = at::outer(at::arange(positions, at::kFloat), frequencies);
  return at::cat({angles.cos(), angles.sin()}, 1) * (shape.yarn ? shape.yarn->attention_factor : 1);
}

}  // namespace reins
