#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace reins {

using Metrics = std::map<std::string, double>;

// Counted over one whole optimizer step, so that how it is split over calls and ranks cannot change the gradient.
struct Denominators {
  double tokens = 0;     // Sum of token mask times sample mask.
  double sequences = 0;  // Sum of the sample mask.
};

struct Accumulated {
  // Per token, under the weights being trained, after temperature, top-k and top-p. 0 where the token mask is 0.
  std::vector<float> log_probs;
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
