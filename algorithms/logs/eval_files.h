#pragma once

// The files in eval.save_path.

#include <filesystem>

#include "algorithms/rollouts/rollout.h"
#include "spec/config/job_config.h"

namespace reins {

// Makes the folder. Throws ConfigError if it cannot, or if saving would replace a file that no evaluation wrote.
void PrepareEvalFolder(const std::filesystem::path& folder);

// Writes evaluation_data.json, with every sample, and config.json, with the main settings and the score.
void SaveEvaluation(const JobConfig& config, const Rollout& rollout, double score, const std::filesystem::path& folder);

}  // namespace reins
