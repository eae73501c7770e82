#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "algorithms/job.h"
#include "data/prompt_source.h"
#include "environments/environment.h"

namespace reins {

// Brings environments' lines, from any thread, to a sink that only the loop's may call.
class Notices {
 public:
  explicit Notices(ProgressSink progress) : progress_(std::move(progress)) {}

  void Post(const std::string& line);
  void Show();

 private:
  const ProgressSink progress_;
  std::mutex mutex_;
  std::vector<std::string> lines_;
};

// The data of the algorithms that generate.
struct PromptData final : OpenedData {
  std::shared_ptr<const PromptSource> train;
  std::shared_ptr<const PromptSource> validation;  // Empty if the job has no validation data.
  Dataset train_rows;                              // Those of `train`; empty in a benchmark.
  // By name, and running. A reward model is not among them, since it needs the workers.
  std::map<std::string, std::shared_ptr<Environment>> environments;
  std::shared_ptr<Notices> notices;

  int64_t TrainRows() const override { return train->size(); }
  int64_t ValidationRows() const override { return validation->size(); }
  std::string TrainFingerprint() const override;
};

// As AlgorithmEntry::open_data. It keeps a copy of `progress`.
std::shared_ptr<const OpenedData> OpenPromptData(const JobConfig& config, const Model& model,
                                                 const ProgressSink& progress);

// Whether any of the job's is a program or a service of the user's.
bool HasUsersEnvironment(const JobConfig& config);

}  // namespace reins
