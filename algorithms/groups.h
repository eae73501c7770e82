#pragma once

// The actors of each role, as an algorithm sees them. Calls block, and throw Error if an actor fails or is lost.

#include <filesystem>
#include <functional>
#include <vector>

#include "base/clock.h"
#include "spec/batch.h"
#include "spec/generation.h"
#include "spec/training.h"

namespace reins {

// Any thread may call it.
class GenerationGroup {
 public:
  virtual ~GenerationGroup() = default;

  // The requests start together, so that batching does not depend on timing.
  virtual void Submit(const std::vector<GroupRequest>& requests) = 0;
  // One for each response of a conversation. Until one ends it, the conversation counts as a request in progress.
  virtual void Continue(std::vector<NextTurn> turns) = 0;
  // The groups and turns that have finished since the last call. It waits at most `patience` for one. A job may end
  // with some requests unanswered.
  virtual std::vector<GeneratedGroup> TakeFinished(Seconds patience) = 0;
  // Cuts that wait short, or else the next one.
  virtual void Interrupt() = 0;
  // Call it before the first request, and whenever the policy has changed. Requests that are submitted afterwards are
  // answered under the policy as it is now, or a later one. Those from before finish first, or carry on under the new
  // weights, as the config says. Colocated generators read the policy's own weights, so for them it does nothing.
  virtual void UpdateWeights() = 0;
};

// A model that scores tokens. engine/engine.h states what each call takes and gives.
class ScoringGroup {
 public:
  virtual ~ScoringGroup() = default;

  virtual std::vector<float> Score(const Batch& batch) = 0;
};

// The policy or the value model.
class TrainingGroup : public ScoringGroup {
 public:
  virtual void BeginStep(const Denominators& denominators) = 0;
  virtual Accumulated Accumulate(const Batch& batch) = 0;
  virtual Applied ApplyStep(const OptimizerRates& rates) = 0;
  virtual Accumulated Evaluate(const Batch& batch, const Denominators& denominators) = 0;

  // Returns once the state is copied, so that training can go on while it is written into the existing `folder`. What
  // it returns waits until every file is on the disk, and throws Error if one is not. Any thread may call that, once,
  // and must have done so before the next save begins.
  virtual std::function<void()> BeginSave(const std::filesystem::path& folder, bool with_optimizer) = 0;
  virtual void Load(const std::filesystem::path& folder) = 0;

  // Since start-up: all workers' preemptions, and the most of any in peak_memory_bytes, graphs_captured, decode_steps.
  virtual Metrics Usage() = 0;
};

// Those that the job has no use for are null. In an evaluation, `policy` answers only Usage.
struct Groups {
  TrainingGroup* policy = nullptr;
  GenerationGroup* generation = nullptr;
  ScoringGroup* reference = nullptr;
  TrainingGroup* value = nullptr;
  ScoringGroup* reward = nullptr;  // It may be called while responses are being generated.
};

}  // namespace reins
