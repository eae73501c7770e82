#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/losses/readout.h"
#include "spec/batch.h"
#include "spec/training.h"

namespace reins {

// Some of a batch's scored tokens, which are those whose token mask is set. Tensors are on the device, and float32
// unless stated.
class ScoredTokens {
 public:
  // `scored` indexes the batch's per-token columns. `outputs` [rows, scored] is a Reading's, and may be filled later.
  ScoredTokens(const Batch& batch, const std::vector<int64_t>& scored, const Denominators& denominators,
               Tensor outputs);

  // Both take other outputs in place of their own. A slice of tokens has no SampleSum or SampleMean.
  ScoredTokens SliceTokens(int64_t begin, int64_t end, Tensor outputs) const;
  ScoredTokens SliceSamples(int64_t begin, int64_t end, Tensor outputs) const;

  Tensor Output(int64_t row) const { return outputs_[row]; }
  bool Has(const std::string& column) const { return per_token_.contains(column); }
  // A column by token, be it the batch's per token or per sample. Throws Error if the batch lacks it.
  Tensor Column(const std::string& name) const;
  const Denominators& denominators() const { return denominators_; }

  // Masks over the whole step's denominators. A sum weighted by one is these tokens' share of the step's mean: over
  // tokens, over samples of each sample's mean, and (by sample) over samples.
  Tensor TokenWeight() const { return Column(column::kSampleMask) / Denominator(denominators_.tokens); }
  Tensor SequenceWeight() const { return PerToken(SampleWeight() / lengths_.clamp_min(1)); }
  Tensor SampleWeight() const { return per_sample_.at(column::kSampleMask) / Denominator(denominators_.sequences); }
  // Keeps a step with nothing to train on at a loss of 0.
  static double Denominator(double count) { return count + 1e-8; }

  // From [tokens] to [samples], and back.
  Tensor SampleSum(const Tensor& per_token) const;
  Tensor SampleMean(const Tensor& per_token) const { return SampleSum(per_token) / lengths_.clamp_min(1); }
  Tensor PerToken(const Tensor& per_sample) const { return per_sample.index_select(0, sample_); }

 private:
  Denominators denominators_;
  Tensor outputs_;
  Tensor sample_;                // int64 [tokens].
  Tensor lengths_;               // int64 [samples].
  std::vector<int64_t> starts_;  // Of each sample, then the end. Empty in a slice.
  bool whole_samples_ = true;
  std::map<std::string, Tensor> per_token_;
  std::map<std::string, Tensor> per_sample_;
};

// Scalars by metric name, as Accumulated::metrics describes them.
using LossMetrics = std::map<std::string, Tensor>;

// A sum over tokens, samples or pairs, so that any split of a step into micro-batches and ranks gives the same
// gradient.
class Loss {
 public:
  static std::unique_ptr<Loss> Create(const LossSettings& settings);
  virtual ~Loss() = default;

  // Whether a token's gradient depends on its sample's, or its pair's, other tokens. Then the head must run twice.
  virtual bool NeedsWholeSamples() const { return false; }

  // A scalar, differentiable in the outputs. Must not wait for the device.
  virtual Tensor Value(const ScoredTokens& tokens) const = 0;
  // All metrics but the loss itself, given whole samples.
  virtual LossMetrics Describe(const ScoredTokens& /*tokens*/) const { return {}; }
};

// Each is defined beside its loss.
std::unique_ptr<Loss> MakeLoss(const PolicyLossSettings& settings);
std::unique_ptr<Loss> MakeLoss(const ValueLossSettings& settings);
std::unique_ptr<Loss> MakeLoss(const SupervisedLossSettings& settings);
std::unique_ptr<Loss> MakeLoss(const DistillationLossSettings& settings);
std::unique_ptr<Loss> MakeLoss(const DpoLossSettings& settings);
std::unique_ptr<Loss> MakeLoss(const RewardModelLossSettings& settings);

// For metrics, which masked samples must not reach even where their values are not finite.
Tensor WeightedSum(const Tensor& values, const Tensor& weights);
// Adds NAME_min and NAME_max over the values with weight, if there are any.
void AddExtremes(const std::string& name, const Tensor& values, const Tensor& weights, LossMetrics& metrics);

}  // namespace reins
