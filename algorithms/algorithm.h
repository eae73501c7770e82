#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "algorithms/data_cursor.h"
#include "algorithms/groups.h"
#include "algorithms/job.h"
#include "algorithms/timings.h"

namespace reins {

struct Rollout;  // algorithms/rollouts/rollout.h

struct Report {
  // Without "train/" or "validation/". From a step, the loop reads total_num_tokens and global_valid_toks for rates.
  Metrics metrics;
  std::shared_ptr<const Rollout> rollout;  // For the sample logs; null if the algorithm generates nothing.
  // The algorithm's part of the progress line: "reward 0.412  length 57" from a step, "loss 0.693  256 pairs" from a
  // validation.
  std::string summary;
  std::string notice;  // Such as a row that was too long. Only a launch's first is shown.
  // From a validation: empty logs under "validation/", and a name under "validation-<name>/".
  std::string validation_set;
  std::string warning;  // From a step. It is always shown, so give each only once.
};

// What a validation set's metrics are logged under: "validation" or "validation-<name>".
inline std::string ValidationName(const std::string& set) { return set.empty() ? "validation" : "validation-" + set; }

// What an algorithm supplies to the loop. Steps count from 1; validation before training is at step 0.
//
// It keeps nothing from one call to the next that a resume could not make again: random draws and learning rates follow
// from the step's number, rows from the cursor, and all else lives in the groups. That is what makes a resumed run
// equal an unbroken one. An asynchronous algorithm keeps responses for the steps to come, but moves the cursor only
// past rows that it has trained on: so a resumed run gives each step the same rows, and asks for their responses
// afresh.
class TrainingAlgorithm {
 public:
  virtual ~TrainingAlgorithm() = default;

  // The cursor has at least one batch left. A step that wants more than there are returns nothing, having changed no
  // weight, and the step before it becomes the run's last. Never called in an evaluation.
  virtual std::optional<Report> Step(int64_t step, DataCursor& data, Timings& timings) = 0;
  // A report for each of OpenedData::ValidationSets. At most one has a rollout.
  virtual std::vector<Report> Validate(int64_t step, Timings& timings) = 0;
};

// What the loop needs to know of an algorithm besides JobConfig::loop.
struct LoopSettings {
  std::string rows_per_batch_key;  // For messages.
  int64_t rows_per_batch = 1;      // What one DataCursor::Next gives.

  // These let a checkpointing.metric_name that will never appear be refused early.
  std::vector<std::string> validation_metrics;  // Every name that a validation reports, for each set.
  int64_t warm_up_steps = 0;                    // Up to here, a step may lack metrics that later steps have.
};

struct AlgorithmEntry {
  LoopSettings (*loop_settings)(const JobConfig& config);
  // Reads and checks the rows, and throws InputError. PrepareJob itself checks that there are enough of them.
  std::shared_ptr<const OpenedData> (*open_data)(const JobConfig& config, const Model& model,
                                                 const ProgressSink& progress);
  // The job and the groups outlive the algorithm.
  std::unique_ptr<TrainingAlgorithm> (*make)(const PreparedJob& job, const Groups& groups);
};

AlgorithmEntry FindAlgorithm(Algorithm algorithm);

}  // namespace reins
