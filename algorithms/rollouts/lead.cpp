#include "algorithms/rollouts/lead.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace reins {
namespace {

int64_t OptimizerStepsPerChange(const JobConfig& config) {
  if (!config.Trains()) return 1;
  return config.EpochsPerStep() * config.rollout.SamplesPerStep() / config.policy.train_global_batch_size;
}

}  // namespace

Lead::Lead(const JobConfig& config)
    : max_age_(config.rollout.async ? config.rollout.async->max_trajectory_age_steps : 0),
      warm_up_lead_(config.rollout.async ? config.rollout.async->warmup_generation_lead_steps.value_or(0) : 0),
      warm_up_steps_(config.ppo.policy_training_start_step),
      versions_per_change_(OptimizerStepsPerChange(config)) {}

int64_t Lead::ChangesBefore(int64_t step) const { return std::max<int64_t>(step - 1 - warm_up_steps_, 0); }

int64_t Lead::FarthestStep(int64_t step) const {
  return std::max(step + max_age_, std::min(step + warm_up_lead_, warm_up_steps_ + 1 + max_age_));
}

int64_t Lead::Age(int32_t weight_version, int64_t asked, int64_t used) {
  const int64_t most = ChangesBefore(used) - ChangesBefore(asked);
  const int64_t since_origin = ChangesBefore(used) * versions_per_change_;
  if (!origin_ && most == 0) origin_ = weight_version - since_origin;
  if (!origin_) return most;

  const int64_t newest = *origin_ + since_origin;
  const int64_t oldest = newest - (most * versions_per_change_);
  if (weight_version < oldest || weight_version > newest) {
    throw Error(absl::StrCat("a generator answered with the weights of optimizer step ", weight_version,
                             ", when it should have had those of ",
                             most == 0 ? absl::StrCat(newest) : absl::StrCat(oldest, " to ", newest),
                             ". Nothing was trained on that response"));
  }
  return CeilDiv(newest - weight_version, versions_per_change_);
}

}  // namespace reins
