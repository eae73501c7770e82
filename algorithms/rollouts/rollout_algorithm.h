#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "algorithms/algorithm.h"
#include "algorithms/rollouts/learning_watch.h"
#include "algorithms/rollouts/prompt_data.h"
#include "algorithms/rollouts/rollout_source.h"
#include "algorithms/rollouts/step_samples.h"

namespace reins {

// An algorithm that learns from the policy's own responses. It supplies what happens once a step has its samples.
class RolloutAlgorithm : public TrainingAlgorithm {
 public:
  RolloutAlgorithm(const PreparedJob& job, const Groups& groups);

  std::optional<Report> Step(int64_t step, DataCursor& data, Timings& timings) final;
  std::vector<Report> Validate(int64_t step, Timings& timings) final;

 protected:
  // The batch is as StepSamples describes. Columns added to it appear in the sample log.
  virtual Metrics Learn(int64_t step, Batch& batch, Timings& timings) = 0;

  const JobConfig& config() const { return job_.config; }
  const Groups& groups() const { return groups_; }
  int64_t total_steps() const { return job_.steps; }

 private:
  const PreparedJob& job_;
  Groups groups_;
  RolloutSource rollouts_;
  LearningWatch watch_;
};

LoopSettings RolloutLoopSettings(const JobConfig& config);

template <class Kind>
AlgorithmEntry RolloutEntry(LoopSettings (*loop_settings)(const JobConfig&) = RolloutLoopSettings) {
  return {loop_settings, OpenPromptData,
          [](const PreparedJob& job, const Groups& groups) -> std::unique_ptr<TrainingAlgorithm> {
            return std::make_unique<Kind>(job, groups);
          }};
}

}  // namespace reins
