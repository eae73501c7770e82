#include "engine/training/learner.h"

#include "base/random.h"
#include "engine/model/weight_files.h"
#include "spec/adapters.h"

namespace reins {
namespace {

enum RandomStream : uint8_t { kNewWeights, kAdapters, kDropout };

// The row that has a sample's last token as its input is the one that would predict a further token. So add one, and
// score only that.
Batch ScoredAfterLastToken(const Batch& batch) {
  Batch longer{batch.prompts, batch.samples, batch.per_sample, {}};
  std::vector<float>& mask = longer.per_token[column::kTokenMask];
  for (Sample& sample : longer.samples) {
    sample.tokens.push_back(0);
    mask.resize(mask.size() + sample.tokens.size());
    mask.back() = 1;
  }
  return longer;
}

Scorer ScorerForLoss(const Scorer& plain, const LossSettings& loss, const EngineSettings& settings,
                     const Decoder* teacher) {
  const auto* distillation = std::get_if<DistillationLossSettings>(&loss);
  if (distillation == nullptr) return {plain.decoder, plain.readout, nullptr, TakesPairs(loss) ? 2U : 1U};
  REINS_CHECK(teacher != nullptr);
  const double temperature = settings.sampling.temperature;
  return {plain.decoder,
          DivergenceReadout(*distillation, temperature, settings.teacher_temperature.value_or(temperature)), teacher};
}

}  // namespace

Learner::Learner(const ModelShape& shape, const std::optional<std::filesystem::path>& folder,
                 const TrainingSettings& training, const EngineSettings& settings, uint64_t key,
                 const Placement& placement, const Decoder* teacher)
    : placement_(placement),
      training_(training),
      key_(key),
      table_(shape),
      trained_layout_(TrainedLayout(shape, training)),
      frozen_base_(training.lora ? LoadModel(folder, table_, placement.compute, SubKey(key, kNewWeights)) : Tensor()),
      optimizer_(StartingMaster(folder), trained_layout_, placement.compute.dtype().toScalarType(), placement.kernels,
                 training.optimizer),
      decoder_(shape, table_, CurrentWeights(), placement.kernels, placement.max_positions),
      plain_scorer_{decoder_,
                    shape.scalar_head ? ValueReadout() : LogProbReadout(settings.sampling, decoder_.device())},
      scorer_(ScorerForLoss(plain_scorer_, training.loss, settings, teacher)),
      loss_(Loss::Create(training.loss)) {}

Tensor Learner::StartingMaster(const std::optional<std::filesystem::path>& folder) const {
  const at::TensorOptions wide = placement_.compute.dtype(at::kFloat);
  if (!training_.lora) return LoadModel(folder, table_, wide, SubKey(key_, kNewWeights));
  Tensor master = at::empty({trained_layout_.elements}, wide);
  InitializeAdapters(trained_layout_, training_.lora->init, master, SubKey(key_, kAdapters));
  if (trained_layout_.by_name.contains(kScalarHead)) {
    View(master, trained_layout_.by_name.at(kScalarHead)).copy_(View(frozen_base_, table_.head.weight));
  }
  return master;
}

ModelWeights Learner::CurrentWeights() const {
  if (!training_.lora) return {optimizer_.weights(), std::nullopt};
  return {{frozen_base_}, Adapters{trained_layout_, *training_.lora, optimizer_.weights()}};
}

std::unique_ptr<Decoder> Learner::Freeze() const {
  const ModelWeights frozen{{training_.lora ? frozen_base_ : optimizer_.weights().values.clone()}, std::nullopt};
  return std::make_unique<Decoder>(decoder_.shape(), table_, frozen, placement_.kernels, placement_.max_positions);
}

// `call` takes a BatchPass.
template <typename Call>
Accumulated Learner::Run(const Scorer& scorer, const Batch& batch, const Call& call) const {
  if (!std::holds_alternative<RewardModelLossSettings>(training_.loss)) {
    return call(BatchPass(scorer, placement_.plan, batch));
  }
  const Batch longer = ScoredAfterLastToken(batch);
  Accumulated result = call(BatchPass(scorer, placement_.plan, longer));
  const std::vector<int64_t> offsets = longer.TokenOffsets();
  for (size_t i = 0; i < batch.samples.size(); ++i) result.scores[i] = result.scores[offsets[i + 1] - 1];
  result.scores.resize(batch.samples.size());
  return result;
}

std::vector<float> Learner::Score(const Batch& batch) const {
  return Run(plain_scorer_, batch, [](BatchPass pass) { return Accumulated{pass.Score(), {}}; }).scores;
}

Accumulated Learner::Evaluate(const Batch& batch, const Denominators& denominators) const {
  return Run(scorer_, batch, [&](BatchPass pass) { return pass.Evaluate(*loss_, denominators); });
}

void Learner::BeginStep(const Denominators& denominators) {
  step_ = {denominators};
  optimizer_.ClearGradient();
}

Accumulated Learner::Accumulate(const Batch& batch, const KvCache& memory) {
  OpenStep& step = CurrentStep();
  const uint64_t dropout_key = SubKey(SubKey(SubKey(key_, kDropout), optimizer_.steps()), step.calls++);
  return Run(scorer_, batch,
             [&](BatchPass pass) { return pass.Train(*loss_, step.denominators, memory, dropout_key); });
}

Applied Learner::ApplyStep(const OptimizerRates& rates) {
  CurrentStep();
  step_.reset();
  return optimizer_.Step(rates);
}

void Learner::SaveGradients(const std::filesystem::path& folder) const {
  SaveTensors(folder, trained_layout_, optimizer_.weights().gradients);
}

Learner::OpenStep& Learner::CurrentStep() {
  if (!step_) throw Error("no optimizer step has begun");
  return *step_;
}

}  // namespace reins
