#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "algorithms/job.h"
#include "algorithms/logs/tensorboard.h"
#include "algorithms/logs/tracker.h"
#include "spec/config/job_config.h"
#include "spec/training.h"

namespace reins {

struct Rollout;  // algorithms/rollouts/rollout.h

// One launch's <log_dir>/exp_NNN. A write that fails throws WriteError.
class LogFolder {
 public:
  // Takes the next number, even if other launches do so at once, and writes config.yaml and the status "running".
  // Earlier attempts at the job that still say "running" become "failed": a node can die before it has told of a
  // folder.
  explicit LogFolder(const JobConfig& config, const AttemptId& attempt = {});

  const std::filesystem::path& path() const { return path_; }

  // Has W&B and MLflow follow this folder, if the config enables them. The destructor then waits for them; see
  // Trackers.
  void StartTrackers(const JobConfig& config, const Lineage& lineage) { trackers_.emplace(config, path_, lineage); }

  void SetEnded(int64_t steps, Outcome outcome) const;
  void SetFailed(int64_t steps, const std::string& error) const;

  // More for the same step joins that step's line.
  void AddMetrics(int64_t step, const Metrics& metrics);

  // Starts writing <kind>_data_step<step>.jsonl in the background, once the last of that kind is written.
  void AddSamples(const std::string& kind, int64_t step, std::shared_ptr<const Rollout> rollout);
  void WaitForSamples();

 private:
  std::filesystem::path path_;
  size_t most_sample_bytes_;
  std::ofstream metrics_;
  int64_t last_step_ = -1;
  Metrics last_line_;
  std::streampos last_line_start_ = 0;
  std::optional<TensorBoardLog> tensorboard_;
  std::optional<Trackers> trackers_;
  std::map<std::string, std::future<void>> writing_;
};

// For a launch that died without a word: its status becomes "failed" if it is still "running". Failures throw Error.
void MarkAbandoned(const std::filesystem::path& folder, int64_t steps, const std::string& error);

}  // namespace reins
