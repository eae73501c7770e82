#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace reins {

enum class AnswerType : uint8_t { kNumber, kText };

// The answer that a reply gives, chosen as Math-Verify chooses it; docs/rewards.md has the order. Empty if there is
// none, and several if they are given together, as in "\boxed{1} or \boxed{2}".
// `expected` only decides whether <answer> tags around something other than a number are searched or taken whole.
std::vector<std::string> ExtractAnswers(std::string_view reply, AnswerType expected);

}  // namespace reins
