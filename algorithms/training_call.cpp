#include "algorithms/training_call.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace reins {
namespace {

Denominators CountValid(const Batch& batch) {
  const std::vector<float>& sample_mask = batch.per_sample.at(column::kSampleMask);
  const auto token_mask = batch.per_token.at(column::kTokenMask).begin();
  const std::vector<int64_t> offsets = batch.TokenOffsets();
  Denominators valid;
  for (size_t i = 0; i < sample_mask.size(); ++i) {
    valid.sequences += sample_mask[i];
    valid.tokens += sample_mask[i] * std::accumulate(token_mask + offsets[i], token_mask + offsets[i + 1], 0.0);
  }
  return valid;
}

void RequireFinite(const char* name, double value, const Batch& batch) {
  if (std::isfinite(value)) return;
  std::string cause = "The usual cause is too high a learning rate; weights that hold NaN do it too";
  for (const auto& [column, values] : batch.per_token) {
    if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) {
      cause = "Some of the batch's " + column + " values already were not";
    }
  }
  throw Error(absl::StrCat("the ", name, " is ", value, ", which is not finite. ", cause));
}

void Merge(const Metrics& part, double weight, Metrics& whole) {
  for (const auto& [name, value] : part) {
    const bool lowest = name.ends_with("_min");
    if (!lowest && !name.ends_with("_max")) {
      whole[name] += value * weight;
      continue;
    }
    double& extreme = whole.try_emplace(name, value).first->second;
    extreme = lowest ? std::min(extreme, value) : std::max(extreme, value);
  }
}

}  // namespace

Accumulated TrainOn(PolicyGroup& policy, const Batch& batch, int64_t global_batch_size, const OptimizerRates& rates) {
  const int64_t samples = std::ssize(batch.samples);
  REINS_CHECK(samples % global_batch_size == 0);
  Accumulated whole;
  for (int64_t begin = 0; begin < samples; begin += global_batch_size) {
    const Batch global_batch = batch.Slice(begin, begin + global_batch_size);
    const Denominators valid = CountValid(global_batch);
    policy.BeginStep(valid);
    Accumulated part = policy.Accumulate(global_batch);
    RequireFinite("loss", part.metrics["loss"], global_batch);
    const double grad_norm = policy.ApplyStep(rates).grad_norm;
    RequireFinite("gradient norm", grad_norm, global_batch);

    part.metrics["global_valid_toks"] = valid.tokens;
    part.metrics["global_valid_seqs"] = valid.sequences;
    part.metrics["num_valid_samples"] = valid.sequences;
    Merge(part.metrics, static_cast<double>(global_batch_size) / static_cast<double>(samples), whole.metrics);
    whole.metrics["grad_norm"] = grad_norm;
    whole.log_probs.insert(whole.log_probs.end(), part.log_probs.begin(), part.log_probs.end());
  }
  whole.metrics["lr"] = rates.learning_rate;
  whole.metrics["wd"] = rates.weight_decay;
  return whole;
}

}  // namespace reins
