#pragma once

#include "environments/environment.h"

namespace reins {

inline constexpr const char* kCorrectnessPart = "reward/correctness";
inline constexpr const char* kFormatPart = "reward/format";
inline constexpr const char* kIntegerPart = "reward/integer";

// One turn, whose reward is the sum of those three parts, each 0 or 1.
class MultiRewardEnvironment final : public Environment {
 public:
  std::vector<Feedback> Step(std::span<const Conversation> conversations) const override;
};

}  // namespace reins
