#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/prompt_format.h"
#include "spec/config/job_config.h"

namespace reins {

// What the rows of one data.train or data.validation entry share.
struct RowSource {
  std::string name;  // The file, or the entry's key if Reins wrote the rows.
  PromptFormat prompt_format;
  std::optional<std::string> system_prompt;
};

// A question and its answer or answers. JSON is held as text, which is several times smaller than a parsed tree.
struct Row {
  std::shared_ptr<const RowSource> source;
  int64_t line = 0;      // From 1.
  std::string record;    // The JSON object that the row was read from. Only for RowUse::kGrading.
  std::string messages;  // A JSON array: the conversation before the answer, without the source's prompts.
  std::string roles;     // Of those messages, joined by commas.
  std::string tools;     // A JSON array, or empty.
  std::string ground_truth;
  // JSON arrays of messages that each end the conversation: one to imitate, or the chosen and then the rejected.
  std::vector<std::string> endings;
  std::string family;  // Generated rows that ask the same thing in other words share one; empty for other rows.

  // Such as "questions.jsonl:12".
  std::string Location() const;
};

// Rows are shared, so that a repeated data set costs a pointer a row.
using Dataset = std::vector<std::shared_ptr<const Row>>;

// What a job wants of a row: a ground truth, one ending, or two.
enum class RowUse : uint8_t { kGrading, kImitation, kPreference };

RowUse RowUseOf(const JobConfig& job);

// Of JobData::validation.
inline constexpr const char* kDefaultSetName = "default";

struct JobData {
  Dataset train;
  Dataset validation;  // The rows held out of data.train, then data.validation. No family is in both sets.
  std::map<std::string, Dataset> named_validation;  // data.val_data_paths
};

// Reads and checks every row, and tokenises none. A bad row throws InputError, naming its file, line and field.
JobData OpenData(const DataConfig& config, RowUse use = RowUse::kGrading);

// A hash, in hex, of all that the rows put before a model or a grader, in their order. It does not depend on where
// their files are, on how those are laid out, or on fields that the job does not read.
std::string Fingerprint(const Dataset& rows);

}  // namespace reins
