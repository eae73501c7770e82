#pragma once

// Views of a rollout's columns that several of its consumers need.

#include <span>
#include <string>
#include <vector>

#include "spec/batch.h"

namespace reins {

// The names of the per-sample columns "reward/<name>", in alphabetical order.
std::vector<std::string> RewardParts(const Batch& batch);

// Each sample's value, repeated for each of its tokens.
std::vector<float> OverTokens(const Batch& batch, std::span<const float> per_sample);

// The token mask times the sample mask.
std::vector<float> LossMask(const Batch& batch);

}  // namespace reins
