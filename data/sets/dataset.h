#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/prompt_format.h"
#include "spec/config/job_config.h"

namespace reins {

// What the rows of one file of a data.train or data.validation entry share.
struct RowSource {
  std::string name;  // The file, or the entry's key if Reins wrote the rows.
  PromptFormat prompt_format;
  std::optional<std::string> system_prompt;
  std::string env_name;
};

// A question and its answer or answers. JSON is held as text, which is several times smaller than a parsed tree.
struct Row {
  std::shared_ptr<const RowSource> source;
  int64_t line = 0;    // From 1. In Parquet and Arrow, the row.
  std::string record;  // The JSON object that the row was read from, less its images. Only for RowUse::kGrading.
  // A JSON array: the conversation before the answer, without the source's prompts. A content is text or, if it has
  // images, a list of {"type": "image"} and {"type": "text", "text": ...}.
  std::string messages;
  std::vector<std::shared_ptr<const std::string>> images;  // The bytes of a file for each of those, in order.
  std::string roles;                                       // Of those messages, joined by commas.
  std::string tools;                                       // A JSON array, or empty.
  std::string ground_truth;                                // Empty only if the row's environment needs none.
  // JSON arrays of messages that each end the conversation: one to imitate, or the chosen and then the rejected.
  std::vector<std::string> endings;
  std::string family;  // Generated rows that ask the same thing in other words share one; empty for other rows.

  // Such as "questions.jsonl:12".
  std::string Location() const;
};

struct DatasetPart;

// Rows in order, each read when it is asked for. Immutable, and cheap to copy; any thread may call it.
class Dataset {
 public:
  Dataset() = default;
  explicit Dataset(std::vector<std::shared_ptr<const DatasetPart>> parts);

  int64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  bool empty() const { return size() == 0; }
  std::shared_ptr<const Row> At(int64_t index) const;
  // Much faster than one at a time.
  std::vector<std::shared_ptr<const Row>> At(std::span<const int64_t> indices) const;
  // A row of each entry, sequence of roles and count of images: those to try a chat template on at start-up. Some may
  // be held out of this set.
  std::vector<std::shared_ptr<const Row>> Representatives() const;

 private:
  friend std::string Fingerprint(const Dataset& rows);

  std::vector<std::shared_ptr<const DatasetPart>> parts_;
  std::vector<int64_t> ends_;  // Of each part.
};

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

// Fetches the files, and checks every row, but tokenises none.
// A bad row throws InputError, naming its file, line and field.
JobData OpenData(const JobConfig& job);

// A hash, in hex, of all that the rows put before a model or a grader, in their order. It does not depend on where
// their files are, on how those are laid out, or on fields that the job does not read.
std::string Fingerprint(const Dataset& rows);

}  // namespace reins
