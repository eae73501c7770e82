#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "spec/image.h"

namespace reins {

using TokenId = int32_t;
using Tokens = std::vector<TokenId>;

// One continuation of a prompt.
struct Sample {
  int32_t prompt = 0;  // Index into Batch::prompts. The samples of one prompt lie next to each other.
  Tokens tokens;
};

using Columns = std::map<std::string, std::vector<float>>;

// Samples and their named columns. Prompts are never empty and never scored; a continuation may be empty.
struct Batch {
  std::vector<Tokens> prompts;
  std::vector<Sample> samples;
  Columns per_sample;  // A value for each sample.
  Columns per_token;   // A value for each continuation token, sample after sample.
  // By prompt. Prompts past its end have none, so text needs no entry.
  std::vector<Images> images;

  const Images& ImagesOf(size_t prompt) const;
  // Returns the index of the new prompt.
  int32_t AddPrompt(Tokens tokens, const Images& its_images);

  // Where each sample starts in a per-token column, and last of all the column's length.
  std::vector<int64_t> TokenOffsets() const;

  // Samples [begin, end) with their columns, and only the prompts that they use.
  Batch Slice(size_t begin, size_t end) const;

  // For ranks of one build, which trust each other.
  std::string ToBytes() const;
  static Batch FromBytes(std::string_view bytes);
};

namespace column {

// Per sample.
inline constexpr const char* kSampleMask = "sample_mask";
inline constexpr const char* kReward = "reward";

// Per token.
inline constexpr const char* kTokenMask = "token_mask";
inline constexpr const char* kGenerationLogProb = "generation_log_prob";
inline constexpr const char* kPreviousLogProb = "previous_log_prob";
inline constexpr const char* kReferenceLogProb = "reference_log_prob";
inline constexpr const char* kAdvantage = "advantage";
inline constexpr const char* kPreviousValue = "previous_value";
inline constexpr const char* kReturn = "return";

}  // namespace column
}  // namespace reins
