#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "spec/training.h"

namespace reins {

// torch.optim.lr_scheduler's classes, with their defaults.
struct LinearLr {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  int64_t total_iters = 5;
};

struct ConstantLr {
  double factor = 1.0 / 3;
  int64_t total_iters = 5;
};

struct CosineAnnealingLr {
  int64_t t_max = 1;
  double eta_min = 0;
};

// Each phase runs until the next one starts, and counts its own ticks from 0. No phase means a constant rate.
struct TorchSchedule {
  struct Phase {
    int64_t start = 0;  // 0 for the first phase, and never falling.
    std::variant<LinearLr, ConstantLr, CosineAnnealingLr> curve;
  };
  std::vector<Phase> phases;
};

enum class Curve : uint8_t { kConstant, kLinear, kCosine };

// Megatron's linear warm-up and decay. Its weight decay moves from Schedule::base over the whole run.
struct MegatronSchedule {
  int64_t warmup_iters = 0;
  double warmup_init = 0;
  Curve decay_style = Curve::kConstant;
  std::optional<int64_t> decay_iters;  // Null: the whole run.
  double min_lr = 0;
  Curve weight_decay_style = Curve::kConstant;
  double end_weight_decay = 0;
  int64_t iters_per_tick = 1;  // NeMo RL's DPO counts both rows of a pair, so its schedule runs twice as fast.
};

struct Schedule {
  OptimizerRates base{.learning_rate = 5e-6, .weight_decay = 0.01};
  std::variant<TorchSchedule, MegatronSchedule> shape;
};

// The rates after `tick` ticks: 0 for the first training call. A call ticks once, however many optimizer steps it
// holds. `total_ticks` is the length of the run: min(max_num_steps, epochs * batches an epoch), times ppo_epochs.
OptimizerRates RatesAt(const Schedule& schedule, int64_t tick, int64_t total_ticks);

}  // namespace reins
