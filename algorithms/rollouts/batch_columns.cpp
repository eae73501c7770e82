#include "algorithms/rollouts/batch_columns.h"

namespace reins {

std::span<const float> FailedSamples(const Batch& batch) {
  const auto failed = batch.per_sample.find(column::kFailed);
  return failed == batch.per_sample.end() ? std::span<const float>() : failed->second;
}

void FillSampleColumns(Batch& batch) {
  for (auto& [name, values] : batch.per_sample) values.resize(batch.samples.size());
}

std::vector<std::string> RewardParts(const Batch& batch) {
  std::vector<std::string> names;
  for (const auto& [name, values] : batch.per_sample) {
    if (name.starts_with("reward/")) names.push_back(name);
  }
  return names;
}

std::vector<float> OverTokens(const Batch& batch, std::span<const float> per_sample) {
  std::vector<float> per_token;
  per_token.reserve(batch.TokenOffsets().back());
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    per_token.insert(per_token.end(), batch.samples[i].tokens.size(), per_sample[i]);
  }
  return per_token;
}

LossMask::LossMask(const Batch& batch, bool masked_samples_too)
    : offsets_(batch.TokenOffsets()),
      samples_(masked_samples_too ? std::vector<float>(batch.samples.size(), 1)
                                  : batch.per_sample.at(column::kSampleMask)),
      tokens_(batch.per_token.at(column::kTokenMask)) {}

int64_t LossMask::Count(size_t sample) const {
  int64_t count = 0;
  ForEach(sample, [&](int64_t /*place*/) { ++count; });
  return count;
}

}  // namespace reins
