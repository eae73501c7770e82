#pragma once

// What each value of dataset_name means.

#include <string>

#include "spec/config/job_config.h"
#include "spec/config/setting.h"

namespace reins::config {

inline constexpr char kNoHubData[] = "downloading data sets is not implemented yet";

// Those that the job's algorithm takes. The first is the plainest.
Choices<DatasetKind> LocalDatasets(const JobConfig& job);

// For a name that is not among those: what Reins lacks to open it, or null if NeMo RL would not know the name either,
// or would take it for the file of an evaluation.
const char* WhyUnavailable(const std::string& name, const JobConfig& job);

}  // namespace reins::config
