#pragma once

// How a controller runs a job:
//
//   const PreparedJob job = PrepareJob(config, progress);  // Finds bad input before the slow parts.
//   FetchWeights(job.model, &stop);                        // data/models/model.h
//   const JobResult result = RunJob(job, launch);          // Calls back for the workers' models.

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "algorithms/groups.h"
#include "base/clock.h"
#include "data/models/model.h"
#include "spec/config/job_config.h"

namespace reins {

// Takes text for the person who watches the job, with no final newline. Called on the caller's thread only.
using ProgressSink = std::function<void(const std::string& line)>;

// What the loop knows of a job's data. Each kind (prompts and their environment, conversations, pairs) derives from
// this, and its algorithms get the rest through PreparedJob::DataAs.
class OpenedData {
 public:
  virtual ~OpenedData() = default;

  virtual int64_t TrainRows() const = 0;       // 0 in an evaluation.
  virtual int64_t ValidationRows() const = 0;  // Of all sets together.
  // The values of Report::validation_set that a validation gives.
  virtual std::vector<std::string> ValidationSets() const { return {""}; }
  // Changes with the training rows' content or order, and not with where their files lie. See Fingerprint in
  // data/sets/dataset.h.
  virtual std::string TrainFingerprint() const = 0;
};

struct PreparedJob {
  JobConfig config;
  Model model;
  std::shared_ptr<const OpenedData> data;
  // How many the job will take; fewer if it stops early or a step draws several batches. 0 in an evaluation.
  int64_t steps = 0;

  template <class Kind>
  const Kind& DataAs() const {
    return dynamic_cast<const Kind&>(*data);
  }
};

// Opens the model without its weights, the tokenizer, the chat template and the data, and checks every row. Writes
// nothing but the hub cache, so `reins check` can call it too. It starts the user's environments.
// Throws InputError. Notices go to a copy of `progress`, as do the environments' own for as long as the job runs.
PreparedJob PrepareJob(const JobConfig& config, const ProgressSink& progress);

enum class Outcome : uint8_t {
  kFinished,  // By its last step, or by reaching the validation threshold.
  kStopped,
  kDeadline,  // checkpointing.checkpoint_must_save_by
};

struct JobResult {
  Outcome outcome = Outcome::kFinished;
  int64_t steps = 0;                   // Finished, in this launch and those before it.
  std::filesystem::path log_folder;    // <log_dir>/exp_NNN
  std::filesystem::path model_folder;  // Empty if no model was saved.
};

enum class LaunchStage : uint8_t {
  kStarting,  // No step has begun, so ending the launch loses nothing. All of an evaluation is this.
  kStepping,
  kEnding,  // The last checkpoint and the model are being written.
};

// How far a launch has come.
struct Standing {
  std::filesystem::path log_folder;
  int64_t step = 0;
  int64_t last_step = 0;
  int64_t checkpoint_step = 0;  // Of the newest that is committed.
  Metrics metrics;              // The latest value under each name of metrics.jsonl.
  LaunchStage stage = LaunchStage::kStarting;
  bool validating = false;
};

// Tells a job's attempts apart. One takes the checkpoint folder from an earlier one, even if that still holds it.
struct AttemptId {
  std::string job;  // Unique among all jobs anywhere, with no white space.
  int64_t number = 1;
};

// What one attempt at a job is given by whoever runs it.
struct Launch {
  const Clock& clock;
  std::optional<Seconds> save_by;  // On `clock`.
  const std::atomic<bool>& stop;   // Once set, the job finishes its step, saves and returns.
  ProgressSink progress;
  // Loads the workers' models, with their starting weights. Called at most once: after the checkpoint folder is
  // locked and its checkpoint accepted, and not at all if the run has already finished. The groups must live
  // until RunJob returns.
  std::function<Groups()> load_groups;
  AttemptId attempt;
  // Told of each change, on any thread, but never on two at once.
  std::function<void(const Standing&)> observer = [](const Standing&) {};
  const std::atomic<bool>* abort = nullptr;  // Once set, an export of the model ends, and leaves nothing of itself.
};

// Resumes from the newest checkpoint, if there is one, and trains, logging to a new folder. Once there is such a
// folder, any failure is recorded in its status.json before it is thrown.
JobResult RunJob(const PreparedJob& job, const Launch& launch);

}  // namespace reins
