#include "engine/losses/loss.h"

#include "base/error.h"

namespace reins {

ScoredTokens::ScoredTokens(const Batch& batch, const std::vector<int64_t>& scored, const Denominators& denominators,
                           Tensor outputs)
    : denominators_(denominators), outputs_(std::move(outputs)), starts_{0} {
  const at::Device device = outputs_.device();
  const std::vector<int64_t> offsets = batch.TokenOffsets();
  std::vector<int64_t> samples;
  std::vector<int64_t> lengths;
  for (int64_t sample = 0; sample < std::ssize(batch.samples); ++sample) {
    while (samples.size() < scored.size() && scored[samples.size()] < offsets[sample + 1]) samples.push_back(sample);
    lengths.push_back(std::ssize(samples) - starts_.back());
    starts_.push_back(std::ssize(samples));
  }
  sample_ = Upload(samples, device);
  lengths_ = Upload(lengths, device);

  std::vector<float> values(scored.size());
  for (const auto& [name, column] : batch.per_token) {
    std::ranges::transform(scored, values.begin(), [&](int64_t index) { return column[index]; });
    per_token_[name] = Upload(values, device);
  }
  for (const auto& [name, column] : batch.per_sample) per_sample_[name] = Upload(column, device);
  per_sample_.try_emplace(column::kSampleMask, at::ones_like(lengths_, at::kFloat));
}

ScoredTokens ScoredTokens::SliceTokens(int64_t begin, int64_t end, Tensor outputs) const {
  ScoredTokens slice = *this;
  slice.outputs_ = std::move(outputs);
  slice.sample_ = sample_.slice(0, begin, end);
  slice.starts_.clear();
  slice.whole_samples_ = false;
  for (auto& [name, column] : slice.per_token_) column = column.slice(0, begin, end);
  return slice;
}

ScoredTokens ScoredTokens::SliceSamples(int64_t begin, int64_t end, Tensor outputs) const {
  ScoredTokens slice = SliceTokens(starts_.at(begin), starts_.at(end), std::move(outputs));
  slice.sample_ = slice.sample_ - begin;
  slice.lengths_ = lengths_.slice(0, begin, end);
  slice.whole_samples_ = true;
  for (auto& [name, column] : slice.per_sample_) column = column.slice(0, begin, end);
  return slice;
}

Tensor ScoredTokens::Column(const std::string& name) const {
  if (Has(name)) return per_token_.at(name);
  const auto found = per_sample_.find(name);
  if (found == per_sample_.end()) throw Error("the loss needs the column " + name + ", which the batch lacks");
  return PerToken(found->second);
}

Tensor ScoredTokens::SampleSum(const Tensor& per_token) const {
  REINS_CHECK(whole_samples_);
  if (per_token.numel() == 0) return per_token.new_zeros(lengths_.sizes());
  return at::segment_reduce(per_token, "sum", lengths_, {}, {}, /*axis=*/0, /*unsafe=*/true);
}

std::unique_ptr<Loss> Loss::Create(const LossSettings& settings) {
  return std::visit([](const auto& chosen) { return MakeLoss(chosen); }, settings);
}

Tensor WeightedSum(const Tensor& values, const Tensor& weights) {
  return (values.to(at::kDouble).where(weights > 0, 0) * weights).sum();
}

void AddExtremes(const std::string& name, const Tensor& values, const Tensor& weights, LossMetrics& metrics) {
  const Tensor seen = values.masked_select(weights > 0);
  if (seen.numel() > 0) std::tie(metrics[name + "_min"], metrics[name + "_max"]) = seen.aminmax();
}

}  // namespace reins
