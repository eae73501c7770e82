#include "engine/engine.h"

#include "base/random.h"
#include "engine/device/device.h"
#include "engine/generation/decode_runner.h"
#include "engine/generation/scheduler.h"
#include "engine/input_checks.h"
#include "engine/model/weight_files.h"
#include "engine/parallel/weight_links.h"
#include "engine/training/learner.h"
#include "spec/adapters.h"

namespace reins {
namespace {

// Ranks must plan alike, so all go by the smallest device among them.
MemoryPlan PlanTogether(const JobShapes& shapes, const EngineSettings& settings, const Seat& seat, const Group& all) {
  DeviceBudget budget = Engine::Survey(settings.device, seat);
  budget.bytes = all.Least(budget.bytes);
  return PlanMemory(shapes, settings, budget);
}

class TorchEngine final : public Engine {
 public:
  TorchEngine(const JobShapes& shapes, const JobWeights& weights, const EngineSettings& settings, StopRule stop_rule,
              const Seat& seat, TileReader read_tiles)
      : settings_(settings),
        read_tiles_(std::move(read_tiles)),
        policy_shape_(shapes.policy),
        device_(Device::Open(settings.device, seat.device)),
        team_(seat, settings.layouts.policy.Ranks(), device_->Torch()),
        plan_(PlanTogether(shapes, settings, seat, team_.All())),
        scheduler_(plan_.decode_rows, plan_.cache_pages, std::move(stop_rule)) {
    const at::ScalarType compute = plan_.bfloat16 ? at::kBFloat16 : at::kFloat;
    const Placement placement{device_->KernelsFor(compute), at::device(device_->Torch()).dtype(compute), plan_,
                              std::max(settings.max_sequence_length, settings.reward_sequence_length), read_tiles_};
    device_->Reserve(plan_, [&] {
      LoadModels(shapes, weights, placement);
      cache_ = std::make_unique<KvCache>(DecoderOf(Role::kPolicy).shape(), plan_, placement.compute);
    });
    if (settings.generates) {
      lockstep_ = team_.HostTensorGroup(settings.layouts.policy);
      runner_ = std::make_unique<DecodeRunner>(*device_, DecoderOf(Role::kPolicy), *cache_, plan_);
    }
    if (settings.policy) {
      links_.emplace(seat, *device_, shapes.policy, *settings.policy, DecoderOf(Role::kPolicy).mesh().slicing(),
                     policy_weights_);
    }
    device_->Mark()();  // Weights are sent on another stream.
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
    scheduler_.Submit(std::move(request), WeightVersion());
  }

  void Continue(NextTurn turn) override {
    LimitsOf(Role::kPolicy).Check(turn, scheduler_.LengthBefore(turn));
    scheduler_.Continue(std::move(turn));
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

  bool AllAgree(bool yes) override { return lockstep_.Least(yes ? 1 : 0) == 1; }

  void SendWeights(const WeightLink& link) override { links_.value().Send(link); }

  void ReceiveWeights(const WeightLink& link, int32_t weight_version) override {
    links_.value().Receive(link);
    received_version_ = weight_version;
    NoteNewWeights();
  }

  void DropLink(const std::string& name) override { links_.value().Drop(name); }

  int32_t WeightVersion() const override {
    if (!learners_.contains(Role::kPolicy)) return received_version_;
    return static_cast<int32_t>(LearnerOf(Role::kPolicy).optimizer().steps());
  }

  std::vector<float> Score(Role role, const Batch& given) override {
    const SharedBatch batch = Share(role, given, 1);
    if (learners_.contains(role)) return LearnerOf(role).Score(*batch);
    if (role == Role::kReward) {
      const Scorer scorer{DecoderOf(role), ValueReadout()};
      return AfterLastTokens(
                 *batch, [&](const Batch& longer) { return Accumulated{BatchPass(scorer, plan_, longer).Score(), {}}; })
          .scores;
    }
    const Sampling sampling = role == Role::kPolicy ? settings_.sampling : Sampling{settings_.sampling.temperature};
    const Scorer scorer{DecoderOf(role), LogProbReadout(sampling, device_->Torch())};
    return BatchPass(scorer, plan_, *batch).Score();
  }

  void BeginStep(Role role, const Denominators& denominators) override { LearnerOf(role).BeginStep(denominators); }

  Accumulated Accumulate(Role role, const Batch& given) override {
    return IdleLearner(role).Accumulate(*Share(role, given, LearnerOf(role).SamplesTogether()), *cache_);
  }

  Applied ApplyStep(Role role, const OptimizerRates& rates) override {
    const Applied applied = IdleLearner(role).ApplyStep(rates);
    device_->Mark()();  // So that the update's time is counted in this step.
    if (role == Role::kPolicy) NoteNewWeights();
    return applied;
  }

  Accumulated Evaluate(Role role, const Batch& given, const Denominators& denominators) override {
    return LearnerOf(role).Evaluate(*Share(role, given, LearnerOf(role).SamplesTogether()), denominators);
  }

  void PrepareToSave(bool with_optimizer) override {
    for (const auto& [role, learner] : learners_) learner->optimizer().PrepareToSave(with_optimizer, *device_);
  }

  StateWriter SaveState(Role role, bool with_optimizer) override {
    return LearnerOf(role).optimizer().Save(with_optimizer, *device_);
  }

  void LoadState(Role role, const std::filesystem::path& folder) override {
    IdleLearner(role).optimizer().Load(folder);
    device_->Mark()();
  }

  void SaveGradients(Role role, const std::filesystem::path& folder) override {
    LearnerOf(role).optimizer().SaveGradients(folder);
  }

  void SaveGenerationWeights(const std::filesystem::path& folder) override {
    const Mesh& mesh = DecoderOf(Role::kPolicy).mesh();
    if (mesh.shards.rank() != 0) return;
    GatherForSaving(TrainedLayout(policy_shape_, settings_.policy.value(), mesh.slicing()), {{0, policy_weights_}},
                    mesh.tensor)(folder);
  }

 private:
  // The caller's own batch, or the copy that another rank sent.
  struct SharedBatch {
    const Batch& given;
    std::optional<Batch> received;

    const Batch& operator*() const { return received ? *received : given; }
  };

  void LoadModels(const JobShapes& shapes, const JobWeights& weights, const Placement& placement) {
    const ModelLayouts& layouts = settings_.layouts;
    const auto key = [&](Role role) { return SubKey(settings_.seed, static_cast<uint64_t>(role)); };
    const auto mesh_for = [&](const ModelShape& shape, const ParallelLayout& layout) {
      placement.kernels.CheckSupports(shape);
      placement.kernels.CheckSupports(TensorShare(shape, layout.tensor));
      return team_.MeshOf(layout);
    };
    const auto add_frozen = [&](Role role, const ModelShape& shape, const auto& folder, const Mesh& mesh) {
      const ParameterTable table(shape, mesh.slicing());
      const ModelWeights loaded{{LoadFrozen(folder, table, std::nullopt, placement.compute, key(role))}};
      frozen_[role] = std::make_unique<Decoder>(shape, table, loaded, placement, mesh);
    };
    const auto add_learner = [&](Role role, const ModelShape& shape, const auto& folder,
                                 const TrainingSettings& training, const Mesh& mesh) {
      const Decoder* teacher = shapes.teacher ? &DecoderOf(Role::kReference) : nullptr;
      learners_[role] =
          std::make_unique<Learner>(shape, folder, training, settings_, key(role), placement, mesh, teacher);
    };

    const Mesh mesh = mesh_for(shapes.policy, layouts.policy);
    if (settings_.mirrors_policy) {
      LoadMirror(weights.policy, NewWeightsKey(key(Role::kPolicy)), placement, mesh);
      return;
    }
    if (shapes.teacher) {
      add_frozen(Role::kReference, *shapes.teacher, weights.teacher, mesh_for(*shapes.teacher, layouts.teacher));
    }
    if (settings_.policy) {
      add_learner(Role::kPolicy, shapes.policy, weights.policy, *settings_.policy, mesh);
      policy_weights_ = LearnerOf(Role::kPolicy).optimizer().flat_weights();
      if (settings_.with_reference && !shapes.teacher) frozen_[Role::kReference] = LearnerOf(Role::kPolicy).Freeze();
    } else {
      add_frozen(Role::kPolicy, shapes.policy, weights.policy, mesh);
    }
    if (shapes.value) {
      add_learner(Role::kValue, *shapes.value, weights.value, settings_.value.value(),
                  mesh_for(*shapes.value, layouts.value));
    }
    if (shapes.reward) {
      add_frozen(Role::kReward, *shapes.reward, weights.reward, mesh_for(*shapes.reward, layouts.reward));
    }
  }

  // What is trained comes from the trainers, so only the rest is read from files.
  void LoadMirror(const std::optional<std::filesystem::path>& folder, uint64_t key, const Placement& placement,
                  const Mesh& mesh) {
    const TrainingSettings& training = settings_.policy.value();
    const ParameterTable table(policy_shape_, mesh.slicing());
    const ParameterLayout trained = TrainedLayout(policy_shape_, training, mesh.slicing());
    policy_weights_ = at::zeros({trained.elements}, placement.compute);
    const FlatParts frozen = LoadFrozen(folder, table, training, placement.compute, key);
    frozen_[Role::kPolicy] = std::make_unique<Decoder>(
        policy_shape_, table, JoinWeights({{{0, policy_weights_}}}, frozen, trained, training), placement, mesh);
  }

  // The batch of the replica's first rank, checked on every rank so that all fail alike.
  SharedBatch Share(Role role, const Batch& given, size_t samples_together) const {
    const Group& replica = DecoderOf(role).mesh().replica;
    SharedBatch batch{given};
    if (!replica.alone()) {
      const std::string bytes = replica.BroadcastBytes(0, replica.rank() == 0 ? given.ToBytes() : "");
      if (replica.rank() != 0) batch.received = Batch::FromBytes(bytes);
    }
    LimitsOf(role).Check(*batch, samples_together);
    return batch;
  }

  void NoteNewWeights() {
    if (settings_.recompute_cache_after_update) scheduler_.ForgetCache();
  }

  Learner& LearnerOf(Role role) const {
    if (!learners_.contains(role)) throw Error("this job trains no model in that role");
    return *learners_.at(role);
  }

  // For what overwrites the cache or the weights.
  Learner& IdleLearner(Role role) const {
    if (Generating() && !settings_.trains_while_generating)
      throw Error("cannot train while responses are being generated");
    return LearnerOf(role);
  }

  const Decoder& DecoderOf(Role role) const {
    return frozen_.contains(role) ? *frozen_.at(role) : LearnerOf(role).decoder();
  }

  InputLimits LimitsOf(Role role) const {
    const Decoder& decoder = DecoderOf(role);
    return {decoder.whole_vocab(),
            role == Role::kReward ? settings_.reward_sequence_length : settings_.max_sequence_length,
            decoder.shape().vision};
  }

  EngineSettings settings_;
  TileReader read_tiles_;
  ModelShape policy_shape_;
  std::unique_ptr<Device> device_;
  Team team_;  // Before the graphs, which must go first.
  Group lockstep_;
  MemoryPlan plan_;
  Scheduler scheduler_;

  std::map<Role, std::unique_ptr<Decoder>> frozen_;
  std::map<Role, std::unique_ptr<Learner>> learners_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<DecodeRunner> runner_;

  Tensor policy_weights_;  // Those that are trained, or that mirror them.
  std::optional<WeightLinks> links_;
  int32_t received_version_ = 0;

  std::optional<DecodeRunner::Draws> in_flight_;
  int64_t decode_steps_ = 0;
};

}  // namespace

std::unique_ptr<Engine> Engine::Create(const JobShapes& shapes, const JobWeights& weights,
                                       const EngineSettings& settings, StopRule stop_rule, const Seat& seat,
                                       TileReader read_tiles) {
  return std::make_unique<TorchEngine>(shapes, weights, settings, std::move(stop_rule), seat, std::move(read_tiles));
}

DeviceBudget Engine::Survey(DeviceChoice choice, const Seat& seat) {
  return Device::Survey(choice, seat.device, seat.neighbours);
}

}  // namespace reins
