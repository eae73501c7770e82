#include "algorithms/training_call.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>

#include "base/error.h"

namespace reins {
namespace {

const std::vector<float>* Find(const Columns& columns, const char* name) {
  const auto found = columns.find(name);
  return found == columns.end() ? nullptr : &found->second;
}

Denominators CountValid(const Batch& batch) {
  const std::vector<float>* sample_mask = Find(batch.per_sample, column::kSampleMask);
  const std::vector<float>* token_mask = Find(batch.per_token, column::kTokenMask);
  const std::vector<float>* rewards = Find(batch.per_sample, column::kReward);
  const std::vector<int64_t> offsets = batch.TokenOffsets();
  Denominators valid;
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    const double weight = sample_mask != nullptr ? (*sample_mask)[i] : 1;
    const double tokens = token_mask != nullptr ? std::accumulate(token_mask->begin() + offsets[i],
                                                                  token_mask->begin() + offsets[i + 1], 0.0)
                                                : static_cast<double>(offsets[i + 1] - offsets[i]);
    valid.sequences += weight;
    valid.tokens += weight * tokens;
    if (rewards != nullptr && (*rewards)[i] > 0) valid.positive_tokens += weight * tokens;
  }
  return valid;
}

void AddCounts(const Denominators& valid, Metrics& metrics) {
  metrics["global_valid_toks"] = valid.tokens;
  metrics["global_valid_seqs"] = valid.sequences;
  metrics["num_valid_samples"] = valid.sequences;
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

Accumulated OptimizerStep(TrainingGroup& model, const Batch& batch, const OptimizerRates& rates) {
  const Denominators valid = CountValid(batch);
  model.BeginStep(valid);
  Accumulated result = model.Accumulate(batch);
  RequireFinite("loss", result.metrics["loss"], batch);
  const double grad_norm = model.ApplyStep(rates).grad_norm;
  RequireFinite("gradient norm", grad_norm, batch);
  AddCounts(valid, result.metrics);
  result.metrics["grad_norm"] = grad_norm;
  return result;
}

// Each global batch is cut while the workers train on the one before.
Accumulated OptimizerSteps(TrainingGroup& model, const Batch& batch, size_t size, const OptimizerRates& rates) {
  const size_t samples = batch.samples.size();
  Accumulated whole;
  whole.scores.reserve(batch.TokenOffsets().back());
  std::future<Batch> next;
  for (size_t end = size; end <= samples; end += size) {
    const Batch global_batch = next.valid() ? next.get() : batch.Slice(0, size);
    if (end < samples) next = std::async(std::launch::async, &Batch::Slice, &batch, end, end + size);
    const Accumulated part = OptimizerStep(model, global_batch, rates);
    MergeMetrics(part.metrics, static_cast<double>(size) / static_cast<double>(samples), whole.metrics);
    whole.metrics["grad_norm"] = part.metrics.at("grad_norm");
    whole.scores.insert(whole.scores.end(), part.scores.begin(), part.scores.end());
  }
  return whole;
}

}  // namespace

void MergeMetrics(const Metrics& part, double weight, Metrics& whole) {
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

Accumulated TrainOn(TrainingGroup& model, const Batch& batch, int64_t global_batch_size, const OptimizerRates& rates) {
  const int64_t samples = std::ssize(batch.samples);
  REINS_CHECK(samples % global_batch_size == 0);
  Accumulated whole = samples == global_batch_size ? OptimizerStep(model, batch, rates)
                                                   : OptimizerSteps(model, batch, global_batch_size, rates);
  whole.metrics["lr"] = rates.learning_rate;
  whole.metrics["wd"] = rates.weight_decay;
  return whole;
}

Accumulated EvaluateOn(TrainingGroup& model, const Batch& batch) {
  const Denominators valid = CountValid(batch);
  Accumulated evaluated = model.Evaluate(batch, valid);
  AddCounts(valid, evaluated.metrics);
  return evaluated;
}

}  // namespace reins
