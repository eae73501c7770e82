#pragma once

#include <memory>
#include <optional>

#include "engine/training/batch_pass.h"
#include "engine/training/optimizer.h"

namespace reins {

// What a frozen model's weights are drawn from, if it has none, given the key of its role.
uint64_t NewWeightsKey(uint64_t key);

// A model that is trained, whole or through LoRA, with its optimizer and its loss. Engine states what the calls do.
class Learner {
 public:
  // `teacher` may be null, and otherwise outlives it.
  Learner(const ModelShape& shape, const std::optional<std::filesystem::path>& folder, const TrainingSettings& training,
          const EngineSettings& settings, uint64_t key, const Placement& placement, const Mesh& mesh,
          const Decoder* teacher);

  const Decoder& decoder() const { return decoder_; }
  Optimizer& optimizer() { return optimizer_; }
  size_t SamplesTogether() const { return scorer_.samples_together; }

  // A model that stays as this one is now, or with LoRA as it started. What is not trained is shared, not copied.
  std::unique_ptr<Decoder> Freeze() const;

  std::vector<float> Score(const Batch& batch) const;
  Accumulated Evaluate(const Batch& batch, const Denominators& denominators) const;

  void BeginStep(const Denominators& denominators);
  Accumulated Accumulate(const Batch& batch, const KvCache& memory);
  Applied ApplyStep(const OptimizerRates& rates);

 private:
  struct OpenStep {
    Denominators denominators;
    uint64_t calls = 0;
  };

  void Start(const std::optional<std::filesystem::path>& folder, const FlatParts& master) const;
  Tensor AskTeacher(const Batch& batch) const;
  OpenStep& CurrentStep();
  template <typename Call>
  Accumulated Run(const Scorer& scorer, const Batch& batch, const Tensor& teacher, const Call& call) const;

  Placement placement_;
  ModelShape shape_;
  TrainingSettings training_;
  uint64_t key_;
  ParameterTable table_;
  ParameterLayout trained_layout_;
  FlatParts frozen_;
  Optimizer optimizer_;
  Decoder decoder_;
  Scorer plain_scorer_;
  Scorer scorer_;  // As the loss needs it.
  std::optional<Scorer> teacher_;
  std::unique_ptr<Loss> loss_;
  std::optional<OpenStep> step_;
};

}  // namespace reins
