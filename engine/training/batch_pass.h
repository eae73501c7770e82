#pragma once

#include <functional>
#include <vector>

#include "engine/losses/loss.h"
#include "engine/model/decoder.h"
#include "engine/training/gradients.h"
#include "engine/vision/image_rows.h"
#include "spec/memory_plan.h"

namespace reins {

// A model, and what is read off its head.
struct Scorer {
  const Decoder& decoder;
  Readout readout;
  size_t samples_together = 1;
};

// Takes a batch through a model as packed forests, and scores the tokens whose mask is set. Logits exist only for
// those tokens, a chunk at a time. The host waits for the device once, at the end. All ranks of a
// replica make the same one call on it.
class BatchPass {
 public:
  // The first three outlive it. `teacher` is the teacher's Outputs on the same batch, if the readout needs them.
  BatchPass(const Scorer& scorer, const MemoryPlan& plan, const Batch& batch, Tensor teacher = {});

  // float32 [the readout's rows, scored tokens].
  Tensor Outputs();

  // One score for each of the batch's tokens, 0 where it is masked.
  std::vector<float> Score();
  Accumulated Evaluate(const Loss& loss, const Denominators& denominators);
  // Also adds the loss's gradient to the model's, so all replicas call it. Overwrites what `memory` lends.
  Accumulated Train(const Loss& loss, const Denominators& denominators, Gradients& gradients, const KvCache& memory,
                    uint64_t dropout_key);

 private:
  struct Objective {
    const Loss& loss;
    const ScoredTokens& tokens;
    Gradients& gradients;
    const KvCache& memory;
    uint64_t dropout_key;
  };
  struct MicroBatch;

  std::vector<Forest> Pack(int64_t max_rows) const;
  std::vector<Forest> PackForLockstep(const Gradients& gradients, int64_t& passes) const;
  void Run(const std::vector<Forest>& forests, const Objective* objective);
  void Learn(const Forest& forest, MicroBatch& micro, ImageRows& images, const Objective& objective);
  // Writes the outputs of one chunk of the micro-batch.
  Reading Read(const MicroBatch& micro, size_t chunk, bool for_backward);
  Accumulated Summarize(const Loss& loss, const ScoredTokens& tokens) const;
  std::vector<float> DownloadScores() const;

  const Scorer& scorer_;
  const MemoryPlan& plan_;
  const Batch& batch_;
  std::vector<int64_t> offsets_;
  std::vector<int64_t> scored_;  // Indices into per-token columns. Packing keeps this order.
  Tensor teacher_;
  Tensor targets_;  // int32 [scored].
  Tensor outputs_;  // float32 [the readout's rows, scored].
};

// Has `pass` score each sample once, after its last token, as a reward model does. The result has a score a sample.
Accumulated AfterLastTokens(const Batch& batch, const std::function<Accumulated(const Batch&)>& pass);

}  // namespace reins
