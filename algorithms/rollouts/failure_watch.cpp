#include "algorithms/rollouts/failure_watch.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/error.h"

namespace reins {
namespace {

int64_t EnoughToJudge(const FailureWatch::Tallies& rollout) {
  constexpr int64_t kAlwaysEnough = 256;
  int64_t samples = 0;
  for (const auto& [name, tally] : rollout) samples += tally.samples;
  return std::min(samples, kAlwaysEnough);
}

}  // namespace

FailureWatch::FailureWatch(const JobConfig& config)
    : key_(absl::StrCat(AlgorithmName(config.algorithm), ".max_environment_failure_rate")),
      most_(config.rollout.max_environment_failure_rate) {}

void FailureWatch::Check(const Tallies& rollout) const {
  for (const auto& [name, own] : rollout) {
    if (own.failed == 0) continue;
    const Tally tally = WithEarlier(name, own);
    const int64_t judged_on = std::max(tally.samples, EnoughToJudge(rollout));
    if (static_cast<double>(tally.failed) <= most_ * static_cast<double>(judged_on)) continue;
    throw Error(absl::StrCat("env.", name, " keeps failing: on ", tally.failed, " of ", tally.samples,
                             " samples so far, and ", key_, " is ", most_, ". One was ", tally.example));
  }
}

std::vector<std::string> FailureWatch::Close(const Tallies& rollout) {
  Check(rollout);
  std::vector<std::string> notices;
  for (const auto& [name, own] : rollout) {
    const Tally tally = WithEarlier(name, own);
    earlier_[name] = tally.samples < EnoughToJudge(rollout) ? tally : Tally{};
    if (own.failed == 0) continue;
    notices.push_back(absl::StrCat("env.", name, " failed on ", own.failed, " of ", own.samples,
                                   " samples, which are masked. One was ", own.example));
  }
  return notices;
}

FailureWatch::Tally FailureWatch::WithEarlier(const std::string& environment, Tally tally) const {
  if (const auto earlier = earlier_.find(environment); earlier != earlier_.end()) {
    tally.samples += earlier->second.samples;
    tally.failed += earlier->second.failed;
  }
  return tally;
}

}  // namespace reins
