#pragma once

// One prompt's score: a mean over every choice of k of its n attempts, where 1 <= k <= n.

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace reins {

struct GradedAnswer {
  std::optional<std::string> answer;
  bool correct = false;
};

// The share of choices that hold a correct attempt.
double PassAtK(std::span<const GradedAnswer> attempts, int64_t k);

// The share of choices whose most frequent answer is correct, to ten decimals. A tie goes to the answer that comes
// first in the choice, no answer votes like any other, and an answer is correct if its first attempt of all n is.
// The choices are counted, not listed, so a thousand attempts take milliseconds.
double ConsAtK(std::span<const GradedAnswer> attempts, int64_t k);

}  // namespace reins
