#pragma once

#include <vector>

#include "engine/losses/loss.h"
#include "engine/model/decoder.h"
#include "spec/memory_plan.h"

namespace reins {

// Takes a batch through a decoder as packed forests, and scores the tokens whose mask is set. Logits exist only for
// those tokens, a chunk at a time. The host waits for the device once, at the end.
class BatchPass {
 public:
  // The first three outlive it.
  BatchPass(const Decoder& decoder, const MemoryPlan& plan, const Batch& batch, const Sampling& sampling);

  // One value for each of the batch's tokens, 0 where it is masked.
  std::vector<float> LogProbs();

  // Also adds the loss's gradient to the decoder's. Overwrites `memory`.
  Accumulated Train(const Loss& loss, const Denominators& denominators, const KvCache& memory);

 private:
  struct Objective {
    const Loss& loss;
    const KvCache& memory;
    ScoredTokens tokens;
  };

  void Run(const Objective* objective);
  // Scores the next hidden.size(0) tokens. With an objective, returns the gradient of `hidden`.
  Tensor Score(const Tensor& hidden, const Objective* objective);
  ScoredTokens UploadColumns(const Denominators& denominators) const;
  std::vector<float> DownloadLogProbs() const;

  const Decoder& decoder_;
  const MemoryPlan& plan_;
  const Batch& batch_;
  SamplingRow sampling_;
  Tensor truncation_;  // `sampling_` on the device, if it cuts any logits.
  std::vector<int64_t> offsets_;

  std::vector<int64_t> scored_;  // Indices into per-token columns. Packing keeps this order.
  Tensor targets_;               // int32 [scored].
  Tensor log_probs_;             // float32 [2, scored].
  int64_t done_ = 0;
};

}  // namespace reins
