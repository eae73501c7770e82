#include "engine/engine.h"

#include "engine/device/device.h"
#include "engine/generation/decode_runner.h"
#include "engine/generation/scheduler.h"
#include "engine/input_checks.h"
#include "engine/losses/policy_loss.h"
#include "engine/training/batch_pass.h"
#include "engine/training/optimizer.h"

namespace reins {
namespace {

class TorchEngine final : public Engine {
 public:
  TorchEngine(const ModelShape& shape, const std::optional<std::filesystem::path>& folder,
              const EngineSettings& settings, StopRule stop_rule)
      : settings_(settings),
        limits_{shape.vocab, settings.max_sequence_length},
        table_(shape),
        loss_(settings.loss),
        device_(Device::Open(settings.device)),
        plan_(PlanMemory(shape, settings, device_->Budget())),
        scheduler_(plan_.decode_rows, plan_.cache_pages, std::move(stop_rule)) {
    const at::ScalarType compute = plan_.bfloat16 ? at::kBFloat16 : at::kFloat;
    const Kernels& kernels = device_->KernelsFor(compute);
    kernels.CheckSupports(shape);
    const auto make_decoder = [&](const Weights& weights) {
      return std::make_unique<Decoder>(shape, table_, weights, kernels, settings.max_sequence_length);
    };
    device_->Reserve(plan_, [&] {
      const Tensor master = at::empty({table_.elements}, at::device(device_->Torch()).dtype(at::kFloat));
      if (folder) {
        LoadWeights(*folder, table_, master);
      } else {
        RandomizeWeights(table_, master);
      }
      optimizer_ = std::make_unique<Optimizer>(master, table_.matrix_elements, compute, kernels, settings.optimizer);
      policy_ = make_decoder(optimizer_->weights());
      if (settings.with_reference) reference_ = make_decoder({optimizer_->weights().values.clone()});
      cache_ = std::make_unique<KvCache>(shape, plan_.cache_bytes, master.options().dtype(compute));
    });
    runner_ = std::make_unique<DecodeRunner>(*device_, *policy_, *cache_, plan_);
  }

  std::string DeviceName() const override { return device_->Name(); }
  const MemoryPlan& Plan() const override { return plan_; }
  EngineUsage Usage() const override {
    return {device_->PeakMemoryBytes(), runner_->graphs_captured(), decode_steps_, scheduler_.preemptions()};
  }

  void Submit(GroupRequest request) override {
    limits_.Check(request);
    scheduler_.Submit(std::move(request), static_cast<int32_t>(optimizer_->steps()));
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

  std::vector<float> PolicyLogProbs(const Batch& batch) override {
    return PassOver(batch, *policy_, settings_.sampling).LogProbs();
  }

  std::vector<float> ReferenceLogProbs(const Batch& batch) override {
    if (!reference_) throw Error("this job has no reference model");
    return PassOver(batch, *reference_, {.temperature = settings_.sampling.temperature}).LogProbs();
  }

  void BeginStep(const Denominators& denominators) override {
    denominators_ = denominators;
    optimizer_->ClearGradient();
  }

  Accumulated Accumulate(const Batch& batch) override {
    return PassOver(batch, *policy_, settings_.sampling).Train(loss_, OpenStep(), *cache_);
  }

  Applied ApplyStep(const OptimizerRates& rates) override {
    OpenStep();
    denominators_.reset();
    const Applied applied = optimizer_->Step(rates);
    device_->Mark()();  // So that the update's time is counted in this step.
    return applied;
  }

  void SaveWeights(const std::filesystem::path& folder) override {
    reins::SaveWeights(folder, table_, optimizer_->weights().values);
  }

  void SaveGradients(const std::filesystem::path& folder) override {
    reins::SaveWeights(folder, table_, optimizer_->weights().gradients);
  }

 private:
  BatchPass PassOver(const Batch& batch, const Decoder& decoder, const Sampling& sampling) const {
    limits_.Check(batch);
    return {decoder, plan_, batch, sampling};
  }

  // Training overwrites the cache and the weights, so no sequence may be in them.
  const Denominators& OpenStep() const {
    if (!denominators_) throw Error("no optimizer step has begun");
    if (Generating()) throw Error("cannot train while responses are being generated");
    return *denominators_;
  }

  EngineSettings settings_;
  InputLimits limits_;
  ParameterTable table_;
  PolicyLoss loss_;
  std::unique_ptr<Device> device_;
  MemoryPlan plan_;
  Scheduler scheduler_;

  std::unique_ptr<Optimizer> optimizer_;
  std::unique_ptr<Decoder> policy_;
  std::unique_ptr<Decoder> reference_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<DecodeRunner> runner_;

  std::optional<DecodeRunner::Draws> in_flight_;
  int64_t decode_steps_ = 0;
  std::optional<Denominators> denominators_;
};

}  // namespace

std::unique_ptr<Engine> Engine::Create(const ModelShape& shape, const std::optional<std::filesystem::path>& weights,
                                       const EngineSettings& settings, StopRule stop_rule) {
  return std::make_unique<TorchEngine>(shape, weights, settings, std::move(stop_rule));
}

}  // namespace reins
