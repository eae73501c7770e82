#pragma once

#include <cstdint>
#include <filesystem>

#include "algorithms/data_cursor.h"
#include "spec/config/job_config.h"
#include "spec/training.h"

namespace reins {

// All that the loop carries from one step to the next: a checkpoint's training_info.json.
struct TrainingInfo {
  int64_t total_steps = 0;
  DataPosition position;
  int64_t consumed_samples = 0;
  int64_t total_valid_tokens = 0;
  Metrics validation;  // Of this step, named as in metrics.jsonl. Empty if it did not validate.
  Metrics ranking;     // This step's value of checkpointing.metric_name, if it has one, under that name.
};

// Adds the fields that NeMo RL's scripts read.
void WriteTrainingInfo(const TrainingInfo& info, const JobConfig& config, const DataCursor::Settings& data,
                       const std::filesystem::path& checkpoint_folder);

// Throws InputError.
TrainingInfo ReadTrainingInfo(const std::filesystem::path& checkpoint_folder);

}  // namespace reins
