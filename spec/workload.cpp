#include "spec/workload.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace reins {
namespace {

// Newton's method on the standard normal distribution function. From 0 it closes in from one side, without overshoot.
double NormalQuantile(double probability) {
  const double tail = std::min(probability, 1 - probability);
  double z = 0;
  for (double step = 1; step > 1e-12;) {
    const double density = std::exp(-z * z / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    step = ((std::erfc(z / std::numbers::sqrt2) / 2) - tail) / density;
    z += step;
  }
  return probability < 0.5 ? -z : z;
}

}  // namespace

std::vector<int32_t> ResponseLengths(const Workload& workload) {
  constexpr int64_t kScramble = 197;
  constexpr double kShortest = 8;
  const int64_t count = workload.prompts * workload.generations;
  std::vector<int32_t> lengths(count);
  for (int64_t i = 0; i < count; ++i) {
    const double z = NormalQuantile((static_cast<double>(i * kScramble % count) + 0.5) / static_cast<double>(count));
    const double length = std::nearbyint(static_cast<double>(workload.median) * std::exp(workload.sigma * z));
    lengths[i] = static_cast<int32_t>(std::min(static_cast<double>(workload.cap), std::max(kShortest, length)));
  }
  return lengths;
}

}  // namespace reins
