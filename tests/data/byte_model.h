#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "spec/batch.h"
#include "spec/config/job_config.h"
#include "tests/support/files.h"

namespace reins::testing {

inline constexpr TokenId kEnd = 256;    // <|end|>
inline constexpr TokenId kBegin = 257;  // <|begin|>

// A folder with "model": a description, with no weights, whose ids are the bytes of the text. Its template writes
// "<|begin|>", then "ROLE: CONTENT\n" for each message, then "assistant: ".
class ByteModelFolder : public TempFolder {
 public:
  ByteModelFolder();

  // A job for that model on "rows.jsonl" here, with 2 prompts and 2 responses a step, that logs to "logs" here.
  JobConfig Job(const std::vector<std::string>& overrides = {}) const;

  // The same for "sft", "dpo" or "rm", with 2 rows a step, in the file's order. Pairs are a BinaryPreferenceDataset.
  JobConfig SupervisedJob(const std::string& algorithm, const std::vector<std::string>& overrides = {}) const;

  std::string PathOf(const std::string& name) const { return (path() / name).string(); }
};

Tokens BytesOf(std::string_view text);

}  // namespace reins::testing
