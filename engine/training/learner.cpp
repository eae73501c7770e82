#include "engine/training/learner.h"

#include "base/random.h"
#include "engine/model/weight_files.h"
#include "spec/adapters.h"

namespace reins {
namespace {

enum RandomStream : uint8_t { kNewWeights, kAdapters, kDropout };

Scorer ScorerForLoss(const Scorer& plain, const LossSettings& loss, const EngineSettings& settings) {
  const auto* distillation = std::get_if<DistillationLossSettings>(&loss);
  if (distillation == nullptr) return {plain.decoder, plain.readout, TakesPairs(loss) ? 2U : 1U};
  const double temperature = settings.sampling.temperature;
  return {plain.decoder,
          DivergenceReadout(*distillation, temperature, settings.teacher_temperature.value_or(temperature))};
}

}  // namespace

uint64_t NewWeightsKey(uint64_t key) { return SubKey(key, kNewWeights); }

Learner::Learner(const ModelShape& shape, const std::optional<std::filesystem::path>& folder,
                 const TrainingSettings& training, const EngineSettings& settings, uint64_t key,
                 const Placement& placement, const Mesh& mesh, const Decoder* teacher)
    : placement_(placement),
      shape_(shape),
      training_(training),
      key_(key),
      table_(shape, mesh.slicing()),
      trained_layout_(TrainedLayout(shape, training, mesh.slicing())),
      frozen_(LoadFrozen(folder, table_, training, placement.compute, NewWeightsKey(key))),
      optimizer_([&](const FlatParts& master) { Start(folder, master); }, trained_layout_, mesh, placement.compute,
                 placement.kernels, training.optimizer),
      decoder_(shape, table_, JoinWeights(optimizer_.weights(), frozen_, trained_layout_, training_), placement, mesh),
      plain_scorer_{decoder_,
                    shape.scalar_head ? ValueReadout() : LogProbReadout(settings.sampling, decoder_.device())},
      scorer_(ScorerForLoss(plain_scorer_, training.loss, settings)),
      loss_(Loss::Create(training.loss)) {
  if (const auto* distillation = std::get_if<DistillationLossSettings>(&training.loss)) {
    REINS_CHECK(teacher != nullptr);
    teacher_.emplace(Scorer{*teacher, TopLogitsReadout(std::min(distillation->top_k, shape.vocab))});
  }
}

void Learner::Start(const std::optional<std::filesystem::path>& folder, const FlatParts& master) const {
  if (!training_.lora) {
    LoadModel(folder, table_, master, NewWeightsKey(key_));
    return;
  }
  InitializeAdapters(trained_layout_, training_.lora->init, master, SubKey(key_, kAdapters));
  if (trained_layout_.by_name.contains(kScalarHead)) {
    FillFromWhole(trained_layout_.by_name.at(kScalarHead), Weights{frozen_}[table_.head.weight].value, master);
  }
}

// Where one replica of the teacher spans several of the student, it takes their batches in turn.
Tensor Learner::AskTeacher(const Batch& batch) const {
  if (!teacher_) return {};
  const Group& teachers = teacher_->decoder.mesh().replica;
  const int64_t students = decoder_.mesh().replica.size();
  if (teachers.size() <= students) return BatchPass(*teacher_, placement_.plan, batch).Outputs();
  Tensor own;
  for (int64_t first = 0; first < teachers.size(); first += students) {
    const Batch theirs =
        Batch::FromBytes(teachers.BroadcastBytes(first, teachers.rank() == first ? batch.ToBytes() : ""));
    const Tensor outputs = BatchPass(*teacher_, placement_.plan, theirs).Outputs();
    if (teachers.rank() / students == first / students) own = outputs;
  }
  return own;
}

std::unique_ptr<Decoder> Learner::Freeze() const {
  FlatParts values = frozen_;
  if (!training_.lora) values.push_back({0, optimizer_.flat_weights().clone()});
  return std::make_unique<Decoder>(shape_, table_, ModelWeights{{values}}, placement_, decoder_.mesh());
}

// `call` takes a BatchPass.
template <typename Call>
Accumulated Learner::Run(const Scorer& scorer, const Batch& batch, const Tensor& teacher, const Call& call) const {
  if (!std::holds_alternative<RewardModelLossSettings>(training_.loss)) {
    return call(BatchPass(scorer, placement_.plan, batch, teacher));
  }
  return AfterLastTokens(batch, [&](const Batch& longer) { return call(BatchPass(scorer, placement_.plan, longer)); });
}

std::vector<float> Learner::Score(const Batch& batch) const {
  return Run(plain_scorer_, batch, {}, [](BatchPass pass) { return Accumulated{pass.Score(), {}}; }).scores;
}

Accumulated Learner::Evaluate(const Batch& batch, const Denominators& denominators) const {
  return Run(scorer_, batch, AskTeacher(batch), [&](BatchPass pass) { return pass.Evaluate(*loss_, denominators); });
}

void Learner::BeginStep(const Denominators& denominators) {
  step_ = {denominators};
  optimizer_.gradients().Clear();
}

Accumulated Learner::Accumulate(const Batch& batch, const KvCache& memory) {
  OpenStep& step = CurrentStep();
  uint64_t dropout_key = SubKey(SubKey(SubKey(key_, kDropout), optimizer_.steps()), step.calls++);
  // Ranks that have other rows draw other masks.
  if (const int64_t shard = decoder_.mesh().shards.rank(); shard > 0) dropout_key = SubKey(~dropout_key, shard);
  return Run(scorer_, batch, AskTeacher(batch), [&](BatchPass pass) {
    return pass.Train(*loss_, step.denominators, optimizer_.gradients(), memory, dropout_key);
  });
}

Applied Learner::ApplyStep(const OptimizerRates& rates) {
  CurrentStep();
  step_.reset();
  return optimizer_.Step(rates);
}

Learner::OpenStep& Learner::CurrentStep() {
  if (!step_) throw Error("no optimizer step has begun");
  return *step_;
}

}  // namespace reins
