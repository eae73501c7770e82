#pragma once

#include <cstdint>
#include <string>

#include "algorithms/rollouts/rollout.h"
#include "spec/config/job_config.h"

namespace reins {

// Notices a run whose rewards teach it nothing, or whose responses never get to their end.
class LearningWatch {
 public:
  static constexpr int64_t kStepsToJudge = 3;

  // The config must outlive it.
  explicit LearningWatch(const JobConfig& config) : config_(config) {}

  // Takes each step's samples, once they have been trained on. Returns each of its warnings once, and else nothing.
  std::string Review(const Rollout& rollout);

 private:
  const JobConfig& config_;
  int64_t steps_ = 0;
  int64_t truncated_steps_ = 0;  // In a row.
  bool has_learnt_ = false;
  bool told_of_truncation_ = false;
};

}  // namespace reins
