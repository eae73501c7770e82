#include "algorithms/rollouts/batch_columns.h"

namespace reins {

std::vector<std::string> RewardParts(const Batch& batch) {
  std::vector<std::string> names;
  for (const auto& [name, values] : batch.per_sample) {
    if (name.starts_with("reward/")) names.push_back(name);
  }
  return names;
}

std::vector<float> OverTokens(const Batch& batch, std::span<const float> per_sample) {
  std::vector<float> per_token;
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    per_token.insert(per_token.end(), batch.samples[i].tokens.size(), per_sample[i]);
  }
  return per_token;
}

std::vector<float> LossMask(const Batch& batch) {
  std::vector<float> mask = OverTokens(batch, batch.per_sample.at(column::kSampleMask));
  const std::vector<float>& token_mask = batch.per_token.at(column::kTokenMask);
  for (size_t t = 0; t < mask.size(); ++t) mask[t] *= token_mask[t];
  return mask;
}

}  // namespace reins
