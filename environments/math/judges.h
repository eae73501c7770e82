#pragma once

// The environments that compare one reply with its row's ground truth. docs/reference/math.md describes them.

#include <cstdint>
#include <memory>

#include "environments/environment.h"

namespace reins {

enum class MathVerifier : uint8_t;  // spec/config/env_config.h

// `math`: 1 if the answer in the assistant's text matches the truth, and otherwise 0.
std::unique_ptr<const Judge> MakeMathJudge(MathVerifier verifier);

inline constexpr const char* kCorrectnessPart = "reward/correctness";
inline constexpr const char* kFormatPart = "reward/format";
inline constexpr const char* kIntegerPart = "reward/integer";

// `math_multi_reward`: the sum of those three parts, each 0 or 1.
std::unique_ptr<const Judge> MakeMultiRewardJudge();

// `code_jaccard`: from 0 to 1, by the words that the reply shares with the truth.
std::unique_ptr<const Judge> MakeJaccardJudge();

}  // namespace reins
