#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "algorithms/job.h"
#include "data/example_source.h"

namespace reins {

// The data of the algorithms that learn from given answers: SFT, DPO and reward models.
struct ExampleData final : OpenedData {
  // Throws InputError.
  ExampleData(JobData rows, const JobConfig& config, const Model& model);

  ExampleSource train;
  // By Report::validation_set. None is empty, and each has only the rows that val_batches allows.
  std::map<std::string, ExampleSource> validation;

  int64_t TrainRows() const override { return train.size(); }
  int64_t ValidationRows() const override;
  std::vector<std::string> ValidationSets() const override;
  std::string TrainFingerprint() const override { return Fingerprint(train.rows()); }
};

// As AlgorithmEntry::open_data.
std::shared_ptr<const OpenedData> OpenExampleData(const JobConfig& config, const Model& model,
                                                  const ProgressSink& progress);

}  // namespace reins
