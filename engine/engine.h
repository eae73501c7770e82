#pragma once

// The engine as the actors see it. No libtorch type crosses this header.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spec/batch.h"
#include "spec/generation.h"
#include "spec/memory_plan.h"
#include "spec/model_shape.h"
#include "spec/settings.h"
#include "spec/training.h"

namespace reins {

// Asked after each token of response number `index`, whose tokens so far are `tokens`. The engine itself ends a
// response only at max_new_tokens.
using StopRule = std::function<std::optional<StopReason>(const GroupRequest& request, int index, const Tokens& tokens)>;

struct EngineUsage {
  int64_t peak_memory_bytes = 0;
  int64_t graphs_captured = 0;
  int64_t decode_steps = 0;
  int64_t preemptions = 0;
};

// Folders of safetensors. A model with none gets random weights.
struct JobWeights {
  std::optional<std::filesystem::path> policy, value, teacher;
};

// Writes a saved state into an existing folder. It holds its own copy, so any thread may call it, at any later time.
using StateWriter = std::function<void(const std::filesystem::path& folder)>;

// A worker's models. The policy both generates and trains. One thread makes the engine and makes every call.
// Input that does not fit the model or the plan throws InputError; a device failure throws another std::exception.
class Engine {
 public:
  static std::unique_ptr<Engine> Create(const JobShapes& shapes, const JobWeights& weights,
                                        const EngineSettings& settings, StopRule stop_rule);
  virtual ~Engine() = default;

  virtual std::string DeviceName() const = 0;
  virtual const MemoryPlan& Plan() const = 0;
  virtual EngineUsage Usage() const = 0;

  // Generation. Results repeat exactly if the same groups are submitted before the same Advance calls.
  virtual void Submit(GroupRequest request) = 0;
  virtual bool Generating() const = 0;
  // Runs one decode step, and returns the groups that have finished.
  virtual std::vector<GeneratedGroup> Advance() = 0;

  // The calls below need Generating() to be false.

  // One value per continuation token, 0 where the token mask is 0. A language model gives log-probs: the policy's
  // follow temperature, top-k and top-p, the reference's temperature alone. A value model gives the value of the state
  // before the token. A reward model instead gives one value per sample, read after its last token.
  virtual std::vector<float> Score(Role role, const Batch& batch) = 0;

  // One optimizer step of the policy or the value model: begin, accumulate any number of batches, apply. Absent masks
  // count as all ones. Besides them, each loss reads these columns, and reports these metrics:
  //
  //   policy        Advantages and generation log-probs; reference log-probs with a KL penalty; rewards with the NLL
  //                 term. Without previous log-probs they are taken to be the current ones, which is exact in the first
  //                 optimizer step after a rollout. Reports loss, kl_penalty, probs_ratio and the other ratios and
  //                 errors.
  //   value         Returns and previous values. Reports loss, vf_clipfrac, returns_mean, values_mean, returns_sq_mean,
  //                 residual_sq_mean, values_min and values_max.
  //   supervised    Reports loss and num_unmasked_tokens.
  //   DPO           Reference log-probs. Samples come in pairs, chosen then rejected, with one sample mask and at best
  //   one
  //                 prompt. Reports loss, preference_loss, sft_loss, accuracy, rewards_chosen_mean and
  //                 rewards_rejected_mean.
  //   reward model  Pairs, as for DPO. Reports loss, accuracy, rewards_chosen_mean and rewards_rejected_mean.
  //   distillation  Nothing: the teacher runs inside the call, so its logits are never stored. Reports loss.
  virtual void BeginStep(Role role, const Denominators& denominators) = 0;
  virtual Accumulated Accumulate(Role role, const Batch& batch) = 0;
  virtual Applied ApplyStep(Role role, const OptimizerRates& rates) = 0;
  // What Accumulate would return, with no gradient and no dropout.
  virtual Accumulated Evaluate(Role role, const Batch& batch, const Denominators& denominators) = 0;

  // Copies a trained model's state to host memory. The writer makes, in float32 and under the names of
  // spec/parameters.h or, with LoRA, of spec/adapters.h:
  //
  //   weights/                               What is trained, as SafetensorsReader::OpenModel reads it.
  //   progress.json                          The number of optimizer steps.
  //   optimizer/mean/, optimizer/variance/   Adam's moments, if asked for.
  virtual StateWriter SaveState(Role role, bool with_optimizer) = 0;
  // Where the folder has no optimizer/, Adam starts afresh. The reference is left as it is.
  virtual void LoadState(Role role, const std::filesystem::path& folder) = 0;

  // Writes the float32 gradient accumulated since BeginStep, as safetensors, into an existing folder.
  virtual void SaveGradients(Role role, const std::filesystem::path& folder) = 0;
};

}  // namespace reins
