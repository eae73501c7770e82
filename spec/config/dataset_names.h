#pragma once

// What each value of dataset_name means.

#include <optional>
#include <string>

#include "spec/config/job_config.h"

namespace reins::config {

// A format, a set that Reins makes, or a published set. The fields are the defaults of an entry that names it.
struct NamedSet {
  std::string name;
  DatasetKind kind = DatasetKind::kResponse;
  std::string location;      // Of a published set.
  const char* subsets = "";  // Separated by spaces.
  const char* split = "train";
  const char* input_key = "input";
  const char* output_key = "output";
  double held_out = 0;
};

// Null unless the job's algorithm takes a set of that name, in any letter case. Some keep each split in a place of its
// own.
std::optional<NamedSet> FindNamedSet(const std::string& name, const std::string& split, const JobConfig& job);

// Such as "dpo takes BinaryPreferenceDataset, ...".
std::string NamesThatWork(const JobConfig& job);

// What Reins lacks to open a set that NeMo RL knows by that name; otherwise null.
const char* WhyUnavailable(const std::string& name, const JobConfig& job);

bool IsGenerated(DatasetKind kind);
bool IsMultipleChoice(DatasetKind kind);

}  // namespace reins::config
