#pragma once

// How a controller runs a job:
//
//   const PreparedJob job = PrepareJob(config, progress);  // Finds bad input before the slow parts.
//   FetchWeights(config, &stop);                           // data/model.h
//   ... start the workers ...
//   const JobResult result = RunJob(job, groups, clock, stop, progress);

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "algorithms/groups.h"
#include "data/model.h"
#include "spec/config/job_config.h"

namespace reins {

class Clock;         // base/clock.h
class Environment;   // environments/environment.h
class PromptSource;  // data/prompt_source.h

// Takes text for the person who watches the job, with no final newline. Called on the caller's thread only.
using ProgressSink = std::function<void(const std::string& line)>;

struct PreparedJob {
  JobConfig config;
  Model model;
  std::shared_ptr<const PromptSource> train;
  std::shared_ptr<const PromptSource> validation;  // Empty if the job has no validation data.
  std::shared_ptr<const Environment> environment;  // Null in a benchmark.
  int64_t steps = 0;                               // How many the job will take, unless it stops early.
};

// Opens the model without its weights, the tokenizer, the chat template and the data, and checks every row. Writes
// nothing but the hub cache, so `reins check` can call it too. Throws InputError; notices go to `progress`.
PreparedJob PrepareJob(const JobConfig& config, const ProgressSink& progress);

enum class Outcome : uint8_t {
  kFinished,  // By its last step, or by reaching the validation threshold.
  kStopped,
};

struct JobResult {
  Outcome outcome = Outcome::kFinished;
  int64_t steps = 0;                   // Finished.
  std::filesystem::path log_folder;    // <log_dir>/exp_NNN
  std::filesystem::path model_folder;  // Empty if no model was saved.
  // Benchmarks only: each step's line of metrics.jsonl. Seconds are under timing/train/: total_step_time, generation,
  // policy_and_reference_logprobs, policy_training and more. PolicyGroup::Usage is under engine/.
  std::vector<Metrics> step_metrics;
};

// Trains, logging to a new folder. Once `stop` is set, it finishes the current step, saves the model and returns.
// On any failure it records the cause in status.json and throws.
JobResult RunJob(const PreparedJob& job, const Groups& groups, const Clock& clock, const std::atomic<bool>& stop,
                 const ProgressSink& progress);

}  // namespace reins
