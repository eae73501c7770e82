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
      frozen_base_(training.lora ? LoadModel(folder, table_, placement.compute, NewWeightsKey(key)) : Tensor()),
      optimizer_([&](const FlatParts& master) { Start(folder, master); }, trained_layout_, mesh, placement.compute,
                 placement.kernels, training.optimizer),
      decoder_(shape, table_, CurrentWeights(), placement.kernels, mesh, placement.max_positions),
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
    FillFromWhole(trained_layout_.by_name.at(kScalarHead), View(frozen_base_, table_.head.weight), master);
  }
}

ModelWeights Learner::CurrentWeights() const {
  if (!training_.lora) return {optimizer_.weights(), std::nullopt};
  return {{frozen_base_}, Adapters{trained_layout_, *training_.lora, optimizer_.weights()}};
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
  const ModelWeights frozen{{training_.lora ? frozen_base_ : optimizer_.weights().values.clone()}, std::nullopt};
  return std::make_unique<Decoder>(shape_, table_, frozen, placement_.kernels, decoder_.mesh(),
                                   placement_.max_positions);
}

// `call` takes a BatchPass.
template <typename Call>
Accumulated Learner::Run(const Scorer& scorer, const Batch& batch, const Tensor& teacher, const Call& call) const {
  if (!std::holds_alternative<RewardModelLossSettings>(training_.loss)) {
    return call(BatchPass(scorer, placement_.plan, batch, teacher));
  }
  const Batch longer = ScoredAfterLastToken(batch);
  Accumulated result = call(BatchPass(scorer, placement_.plan, longer));
  const std::vector<int64_t> offsets = longer.TokenOffsets();
  for (size_t i = 0; i < batch.samples.size(); ++i) result.scores[i] = result.scores[offsets[i + 1] - 1];
  result.scores.resize(batch.samples.size());
  return result;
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
