#pragma once

#include <cstdint>
#include <optional>

#include "spec/config/job_config.h"

namespace reins {

// How far generation runs ahead of training. A synchronous job has a lead of zero.
//
// A sample's age is the number of steps that changed the policy between the start of its response and the step that
// trains on it. Steps in which only a critic warms up do not count, since they make no sample stale.
class Lead {
 public:
  explicit Lead(const JobConfig& config);

  // The steps before this one that change the policy.
  int64_t ChangesBefore(int64_t step) const;

  // The last step whose responses may be asked for at the start of this one, if the run goes on so long.
  int64_t FarthestStep(int64_t step) const;

  // Of a response that was asked for at the start of step `asked`, at the start of step `used`. Throws Error if its
  // weight version is not among those that the policy had in between.
  int64_t Age(int32_t weight_version, int64_t asked, int64_t used);

 private:
  int64_t max_age_;
  int64_t warm_up_lead_;
  int64_t warm_up_steps_;
  int64_t versions_per_change_;
  // The weight version after no change. It is below 0 if a resume restarted the count, so it is learnt from the first
  // response whose weights are certain.
  std::optional<int64_t> origin_;
};

}  // namespace reins
