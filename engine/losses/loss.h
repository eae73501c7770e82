#pragma once

#include <map>
#include <string>

#include "engine/tensor.h"
#include "spec/training.h"

namespace reins {

// Some of a batch's scored tokens: the head's outputs and the batch's columns, each float32 [tokens].
struct ScoredTokens {
  Tensor log_prob;              // After temperature, top-k and top-p.
  Tensor untruncated_log_prob;  // After temperature alone.

  // Masks over the whole step's denominators: a sum weighted by one of them is this share of the step's mean over
  // tokens, or of its mean over sequences of each sequence's mean.
  Tensor token_weight;
  Tensor sequence_weight;

  std::map<std::string, Tensor> columns;  // The batch's per-token columns.

  // Throws Error if the batch lacks it.
  const Tensor& Column(const std::string& name) const;
  ScoredTokens Slice(int64_t begin, int64_t end) const;
};

// A sum over tokens, so that any split of a step into chunks, micro-batches and ranks gives the same gradient.
class Loss {
 public:
  virtual ~Loss() = default;

  // A scalar, differentiable in the two log-probs. Must not wait for the device.
  virtual Tensor Value(const ScoredTokens& tokens) const = 0;
  // Scalars by metric name, as Accumulated::metrics describes them.
  virtual std::map<std::string, Tensor> Describe(const ScoredTokens& tokens) const = 0;
};

}  // namespace reins
