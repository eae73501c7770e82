#include "spec/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace reins {
namespace {

double Fraction(int64_t done, int64_t total) { return static_cast<double>(done) / static_cast<double>(total); }

// From `from` at progress 0 to `to` at progress 1.
double Along(Curve curve, double from, double to, double progress) {
  switch (curve) {
    case Curve::kLinear:
      return std::lerp(from, to, progress);
    case Curve::kCosine:
      return std::lerp(from, to, (1 - std::cos(std::numbers::pi * progress)) / 2);
    case Curve::kConstant:
      break;
  }
  return from;
}

double Rate(const LinearLr& curve, double base, int64_t tick) {
  const double progress = tick >= curve.total_iters ? 1 : Fraction(tick, curve.total_iters);
  return base * Along(Curve::kLinear, curve.start_factor, curve.end_factor, progress);
}

double Rate(const ConstantLr& curve, double base, int64_t tick) {
  return tick < curve.total_iters ? base * curve.factor : base;
}

// Past t_max the rate rises again, as it does in torch.
double Rate(const CosineAnnealingLr& curve, double base, int64_t tick) {
  return Along(Curve::kCosine, base, curve.eta_min, Fraction(tick, curve.t_max));
}

OptimizerRates Rates(const TorchSchedule& schedule, OptimizerRates rates, int64_t tick, int64_t /*total_ticks*/) {
  const auto next = std::ranges::upper_bound(schedule.phases, tick, {}, &TorchSchedule::Phase::start);
  if (next == schedule.phases.begin()) return rates;
  const TorchSchedule::Phase& phase = *std::prev(next);
  rates.learning_rate =
      std::visit([&](const auto& curve) { return Rate(curve, rates.learning_rate, tick - phase.start); }, phase.curve);
  return rates;
}

OptimizerRates Rates(const MegatronSchedule& schedule, OptimizerRates rates, int64_t tick, int64_t total_ticks) {
  tick *= schedule.iters_per_tick;
  total_ticks *= schedule.iters_per_tick;
  const auto progress = [tick](int64_t start, int64_t end) {
    return tick >= end ? 1 : Fraction(tick - start, end - start);
  };
  const double peak = rates.learning_rate;
  rates.learning_rate = schedule.warmup_iters > 0 && tick <= schedule.warmup_iters
                            ? Along(Curve::kLinear, schedule.warmup_init, peak, progress(0, schedule.warmup_iters))
                            : Along(schedule.decay_style, peak, schedule.min_lr,
                                    progress(schedule.warmup_iters, schedule.decay_iters.value_or(total_ticks)));
  rates.weight_decay =
      Along(schedule.weight_decay_style, rates.weight_decay, schedule.end_weight_decay, progress(0, total_ticks));
  return rates;
}

}  // namespace

OptimizerRates RatesAt(const Schedule& schedule, int64_t tick, int64_t total_ticks) {
  return std::visit([&](const auto& shape) { return Rates(shape, schedule.base, tick, total_ticks); }, schedule.shape);
}

}  // namespace reins
