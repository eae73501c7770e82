#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace reins {

enum class AnswerType : uint8_t { kNumber, kText };

// The answer that a reply gives, chosen as Math-Verify chooses it; docs/rewards.md has the order. Several answers
// given together come back joined by commas, so that a hedge matches no single truth.
// `expected` only decides whether <answer> tags around something other than a number are searched or taken whole.
std::optional<std::string> ExtractAnswer(std::string_view reply, AnswerType expected);

}  // namespace reins
