#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "algorithms/groups.h"
#include "algorithms/job.h"
#include "algorithms/timings.h"

namespace reins {

struct Rollout;  // algorithms/rollout.h

struct Report {
  Metrics metrics;                         // Without "train/" or "validation/".
  std::shared_ptr<const Rollout> rollout;  // For the sample logs; null if the algorithm generates nothing.
};

// What an algorithm supplies to the loop. Steps count from 1; validation before training is at step 0.
class TrainingAlgorithm {
 public:
  virtual ~TrainingAlgorithm() = default;

  // `rows` are places in PreparedJob::train.
  virtual Report Step(int64_t step, std::span<const int64_t> rows, Timings& timings) = 0;
  virtual Report Validate(int64_t step, Timings& timings) = 0;
};

// What the loop needs of an algorithm's section of the config.
struct LoopSettings {
  std::string rows_per_step_key;  // For messages.
  int64_t rows_per_step = 1;
  int64_t max_epochs = 1;
  int64_t max_steps = 1;
  uint64_t seed = 0;
  ValidationConfig validation;
};

struct AlgorithmEntry {
  LoopSettings (*loop_settings)(const JobConfig& config);
  // The job and the groups outlive the algorithm.
  std::unique_ptr<TrainingAlgorithm> (*make)(const PreparedJob& job, const Groups& groups);
};

AlgorithmEntry FindAlgorithm(Algorithm algorithm);

// Each is defined in the algorithm's own file, and listed in algorithm.cpp.
AlgorithmEntry GrpoEntry();

}  // namespace reins
