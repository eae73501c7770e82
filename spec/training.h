#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace reins {

using Metrics = std::map<std::string, double>;

enum class Role : uint8_t {
  kPolicy,     // The model that the job is about, a reward model included.
  kReference,  // Frozen: the policy as it started, or a distillation's teacher.
  kValue,
  kReward,  // Frozen: the model that an environment asks for rewards.
};

// Counted over one whole optimizer step, so that how it is split over calls and ranks cannot change the gradient.
struct Denominators {
  double tokens = 0;           // Sum of token mask times sample mask.
  double sequences = 0;        // Sum of the sample mask; a preference pair counts twice.
  double positive_tokens = 0;  // As `tokens`, over samples whose reward is above 0. Only PPO's NLL term reads it.
};

struct Accumulated {
  // As Engine::Score gives them, under the weights being trained.
  std::vector<float> scores;
  // This call's share of the step: add them up, except that names ending in _min or _max are extremes, and are absent
  // when no token was valid. Names are NeMo RL's, without "train/".
  Metrics metrics;
};

struct OptimizerRates {
  double learning_rate = 0;
  double weight_decay = 0;
};

struct Applied {
  double grad_norm = 0;  // Before clipping. If it is not finite, the weights were left as they were.
};

}  // namespace reins
