#pragma once

#include <memory>
#include <string>

#include "algorithms/job.h"
#include "data/prompt_source.h"
#include "environments/environment.h"

namespace reins {

// The data of the algorithms that generate.
struct PromptData final : OpenedData {
  std::shared_ptr<const PromptSource> train;
  std::shared_ptr<const PromptSource> validation;  // Empty if the job has no validation data.
  std::shared_ptr<const Environment> environment;  // Null in a benchmark.
  Dataset train_rows;                              // Those of `train`; empty in a benchmark.

  int64_t TrainRows() const override { return train->size(); }
  int64_t ValidationRows() const override { return validation->size(); }
  std::string TrainFingerprint() const override;
};

// As AlgorithmEntry::open_data.
std::shared_ptr<const OpenedData> OpenPromptData(const JobConfig& config, const Model& model,
                                                 const ProgressSink& progress);

}  // namespace reins
