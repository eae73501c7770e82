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

// One model that both generates and trains, and its frozen starting copy. One thread makes it and makes every call.
// Input that does not fit the model or the plan throws InputError; a device failure throws another std::exception.
class Engine {
 public:
  // Loads the safetensors in the folder `weights`; with none, the weights are random.
  static std::unique_ptr<Engine> Create(const ModelShape& shape, const std::optional<std::filesystem::path>& weights,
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

  // One value per continuation token, 0 where the token mask is 0. The policy's follow temperature, top-k and top-p;
  // the reference's follow temperature alone.
  virtual std::vector<float> PolicyLogProbs(const Batch& batch) = 0;
  virtual std::vector<float> ReferenceLogProbs(const Batch& batch) = 0;

  // One optimizer step: begin, accumulate any number of batches, apply. A batch has both masks, advantages and
  // generation log-probs, and reference log-probs if the KL penalty is on. Without previous log-probs, they are taken
  // to be the current ones, which is exact in the first optimizer step after a rollout.
  virtual void BeginStep(const Denominators& denominators) = 0;
  virtual Accumulated Accumulate(const Batch& batch) = 0;
  virtual Applied ApplyStep(const OptimizerRates& rates) = 0;

  // Write safetensors under Hugging Face's names into an existing folder: the weights that generate, in the compute
  // precision, or the float32 gradient accumulated since BeginStep.
  virtual void SaveWeights(const std::filesystem::path& folder) = 0;
  virtual void SaveGradients(const std::filesystem::path& folder) = 0;
};

}  // namespace reins
