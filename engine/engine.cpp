#include "engine/engine.h"

#include "base/random.h"
#include "engine/device/device.h"
#include "engine/generation/decode_runner.h"
#include "engine/generation/scheduler.h"
#include "engine/input_checks.h"
#include "engine/model/weight_files.h"
#include "engine/training/learner.h"

namespace reins {
namespace {

std::unique_ptr<Decoder> LoadFrozen(const ModelShape& shape, const std::optional<std::filesystem::path>& folder,
                                    uint64_t key, const Placement& placement) {
  const ParameterTable table(shape);
  const ModelWeights weights{{LoadModel(folder, table, placement.compute, key)}, std::nullopt};
  return std::make_unique<Decoder>(shape, table, weights, placement.kernels, placement.max_positions);
}

class TorchEngine final : public Engine {
 public:
  TorchEngine(const JobShapes& shapes, const JobWeights& weights, const EngineSettings& settings, StopRule stop_rule)
      : settings_(settings),
        device_(Device::Open(settings.device)),
        plan_(PlanMemory(shapes, settings, device_->Budget())),
        scheduler_(plan_.decode_rows, plan_.cache_pages, std::move(stop_rule)) {
    const at::ScalarType compute = plan_.bfloat16 ? at::kBFloat16 : at::kFloat;
    const Placement placement{device_->KernelsFor(compute), at::device(device_->Torch()).dtype(compute), plan_,
                              settings.max_sequence_length};
    for (const std::optional<ModelShape>& shape : {std::optional(shapes.policy), shapes.value, shapes.teacher}) {
      if (shape) placement.kernels.CheckSupports(*shape);
    }
    device_->Reserve(plan_, [&] {
      LoadModels(shapes, weights, placement);
      cache_ = std::make_unique<KvCache>(shapes.policy, plan_.cache_bytes, placement.compute);
    });
    if (settings.generates)
      runner_ = std::make_unique<DecodeRunner>(*device_, DecoderOf(Role::kPolicy), *cache_, plan_);
  }

  std::string DeviceName() const override { return device_->Name(); }
  const MemoryPlan& Plan() const override { return plan_; }
  EngineUsage Usage() const override {
    return {device_->PeakMemoryBytes(), runner_ ? runner_->graphs_captured() : 0, decode_steps_,
            scheduler_.preemptions()};
  }

  void Submit(GroupRequest request) override {
    if (!runner_) throw Error("this job does not generate");
    LimitsOf(Role::kPolicy).Check(request);
    const int64_t version = learners_.contains(Role::kPolicy) ? LearnerOf(Role::kPolicy).optimizer().steps() : 0;
    scheduler_.Submit(std::move(request), static_cast<int32_t>(version));
  }

  bool Generating() const override { return !scheduler_.Idle(); }

  std::vector<GeneratedGroup> Advance() override {
    // Queue the next step before reading the last one's draws, so that the device never waits for the host.
    const std::optional<DecodeRunner::Draws> last = std::exchange(in_flight_, std::nullopt);
    const DecodeStep step = scheduler_.Plan();
    if (!step.rows.empty()) {
      in_flight_ = runner_->Launch(step);
      ++decode_steps_;
    }
    if (!last) return {};
    last->wait();
    return scheduler_.Record(last->Tokens(), last->LogProbs());
  }

  std::vector<float> Score(Role role, const Batch& batch) override {
    LimitsOf(role).Check(batch);
    if (learners_.contains(role)) return LearnerOf(role).Score(batch);
    const Sampling sampling = role == Role::kPolicy ? settings_.sampling : Sampling{settings_.sampling.temperature};
    const Scorer scorer{DecoderOf(role), LogProbReadout(sampling, device_->Torch())};
    return BatchPass(scorer, plan_, batch).Score();
  }

  void BeginStep(Role role, const Denominators& denominators) override { LearnerOf(role).BeginStep(denominators); }

  Accumulated Accumulate(Role role, const Batch& batch) override {
    LimitsOf(role).Check(batch, LearnerOf(role).SamplesTogether());
    return IdleLearner(role).Accumulate(batch, *cache_);
  }

  Applied ApplyStep(Role role, const OptimizerRates& rates) override {
    const Applied applied = IdleLearner(role).ApplyStep(rates);
    device_->Mark()();  // So that the update's time is counted in this step.
    return applied;
  }

  Accumulated Evaluate(Role role, const Batch& batch, const Denominators& denominators) override {
    LimitsOf(role).Check(batch, LearnerOf(role).SamplesTogether());
    return LearnerOf(role).Evaluate(batch, denominators);
  }

  StateWriter SaveState(Role role, bool with_optimizer) override {
    return LearnerOf(role).optimizer().Save(with_optimizer, *device_);
  }
  void LoadState(Role role, const std::filesystem::path& folder) override {
    IdleLearner(role).optimizer().Load(folder);
  }
  void SaveGradients(Role role, const std::filesystem::path& folder) override { LearnerOf(role).SaveGradients(folder); }

 private:
  void LoadModels(const JobShapes& shapes, const JobWeights& weights, const Placement& placement) {
    const auto key = [&](Role role) { return SubKey(settings_.seed, static_cast<uint64_t>(role)); };
    const auto add_learner = [&](Role role, const ModelShape& shape, const auto& folder,
                                 const TrainingSettings& training) {
      const Decoder* teacher = shapes.teacher ? &DecoderOf(Role::kReference) : nullptr;
      learners_[role] = std::make_unique<Learner>(shape, folder, training, settings_, key(role), placement, teacher);
    };
    if (shapes.teacher) {
      frozen_[Role::kReference] = LoadFrozen(*shapes.teacher, weights.teacher, key(Role::kReference), placement);
    }
    if (settings_.policy) {
      add_learner(Role::kPolicy, shapes.policy, weights.policy, *settings_.policy);
      if (settings_.with_reference && !shapes.teacher) frozen_[Role::kReference] = LearnerOf(Role::kPolicy).Freeze();
    } else {
      frozen_[Role::kPolicy] = LoadFrozen(shapes.policy, weights.policy, key(Role::kPolicy), placement);
    }
    if (shapes.value) add_learner(Role::kValue, *shapes.value, weights.value, settings_.value.value());
  }

  Learner& LearnerOf(Role role) const {
    if (!learners_.contains(role)) throw Error("this job trains no model in that role");
    return *learners_.at(role);
  }

  // For what overwrites the cache or the weights.
  Learner& IdleLearner(Role role) const {
    if (Generating()) throw Error("cannot train while responses are being generated");
    return LearnerOf(role);
  }

  const Decoder& DecoderOf(Role role) const {
    return frozen_.contains(role) ? *frozen_.at(role) : LearnerOf(role).decoder();
  }

  InputLimits LimitsOf(Role role) const { return {DecoderOf(role).shape().vocab, settings_.max_sequence_length}; }

  EngineSettings settings_;
  std::unique_ptr<Device> device_;
  MemoryPlan plan_;
  Scheduler scheduler_;

  std::map<Role, std::unique_ptr<Decoder>> frozen_;
  std::map<Role, std::unique_ptr<Learner>> learners_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<DecodeRunner> runner_;

  std::optional<DecodeRunner::Draws> in_flight_;
  int64_t decode_steps_ = 0;
};

}  // namespace

std::unique_ptr<Engine> Engine::Create(const JobShapes& shapes, const JobWeights& weights,
                                       const EngineSettings& settings, StopRule stop_rule) {
  return std::make_unique<TorchEngine>(shapes, weights, settings, std::move(stop_rule));
}

}  // namespace reins
