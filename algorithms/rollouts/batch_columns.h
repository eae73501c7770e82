#pragma once

// Views of a rollout's columns that several of its consumers need.

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "spec/batch.h"

namespace reins {
namespace column {

// Per sample: 1 where the environment failed, so that the reward means nothing. Absent if it never did.
inline constexpr const char* kFailed = "environment_failed";

}  // namespace column

// That column, or nothing.
std::span<const float> FailedSamples(const Batch& batch);

// Gives each per-sample column a 0 for the last samples, which had no value for it.
void FillSampleColumns(Batch& batch);

// The names of the per-sample columns "reward/<name>", in alphabetical order.
std::vector<std::string> RewardParts(const Batch& batch);

// Each sample's value, repeated for each of its tokens.
std::vector<float> OverTokens(const Batch& batch, std::span<const float> per_sample);

// The token mask times the sample mask. It is a view, since a column of a large step is slow to make.
class LossMask {
 public:
  // With `masked_samples_too`, it is the token mask alone.
  explicit LossMask(const Batch& batch, bool masked_samples_too = false);

  // Where a sample starts and ends in a per-token column.
  std::pair<int64_t, int64_t> Places(size_t sample) const { return {offsets_[sample], offsets_[sample + 1]}; }
  float At(size_t sample, int64_t place) const { return samples_[sample] * tokens_[place]; }
  int64_t Count(size_t sample) const;  // Of its tokens where the mask is not 0.

  // These call visit(place) wherever the mask is not 0, in order.
  template <typename Visit>
  void ForEach(size_t sample, Visit visit) const {
    const auto [first, end] = Places(sample);
    for (int64_t place = first; place < end; ++place) {
      if (At(sample, place) != 0) visit(place);
    }
  }
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (size_t sample = 0; sample < samples_.size(); ++sample) ForEach(sample, visit);
  }

 private:
  std::vector<int64_t> offsets_;
  std::vector<float> samples_;
  std::span<const float> tokens_;
};

}  // namespace reins
