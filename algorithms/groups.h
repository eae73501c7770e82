#pragma once

// The actors of each role, as an algorithm sees them. Calls block, and throw Error if an actor fails or is lost.

#include <filesystem>
#include <vector>

#include "spec/batch.h"
#include "spec/generation.h"
#include "spec/training.h"

namespace reins {

class GenerationGroup {
 public:
  virtual ~GenerationGroup() = default;

  // The requests start together, so that batching does not depend on timing.
  virtual void Submit(const std::vector<GroupRequest>& requests) = 0;
  // Waits for the next group to finish. Call it once for each request.
  virtual GeneratedGroup Next() = 0;
};

// A model that scores tokens: the frozen reference, or the policy.
class ScoringGroup {
 public:
  virtual ~ScoringGroup() = default;

  // One value per continuation token, 0 where the token mask is 0.
  virtual std::vector<float> LogProbs(const Batch& batch) = 0;
};

class PolicyGroup : public ScoringGroup {
 public:
  // One optimizer step. A batch has both masks, advantages and generation log-probs, and reference log-probs if the KL
  // penalty is on. Without previous log-probs, they are taken to be the current ones.
  virtual void BeginStep(const Denominators& denominators) = 0;
  virtual Accumulated Accumulate(const Batch& batch) = 0;
  virtual Applied ApplyStep(const OptimizerRates& rates) = 0;

  // Writes the weights, as Hugging Face safetensors, into an existing folder.
  virtual void SaveWeights(const std::filesystem::path& folder) = 0;

  // Since start-up: peak_memory_bytes, graphs_captured, decode_steps, preemptions.
  virtual Metrics Usage() = 0;
};

struct Groups {
  PolicyGroup* policy = nullptr;
  GenerationGroup* generation = nullptr;
  ScoringGroup* reference = nullptr;  // Null if the job has no KL penalty.
};

}  // namespace reins
