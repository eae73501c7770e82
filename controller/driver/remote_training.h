#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "algorithms/groups.h"
#include "controller/driver/batch_split.h"
#include "controller/driver/remote_team.h"
#include "spec/settings.h"

namespace reins {

// One role's model on all trainers. It splits each batch over the role's replicas, and merges what they answer.
class RemoteTraining final : public TrainingGroup {
 public:
  // Makes the change, which returns the policy's new weight version.
  using WeightGuard = std::function<void(const std::function<int32_t()>& change)>;

  struct Options {
    Role role = Role::kPolicy;
    ModelShape shape;
    ParallelLayout layout;
    std::optional<LossSettings> loss;  // Unset if the model is frozen.
    bool pairs = false;
    WeightGuard change_weights = [](const std::function<int32_t()>& change) { change(); };
    std::function<Metrics()> usage;
  };

  RemoteTraining(RemoteTeam& trainers, Options options) : trainers_(trainers), options_(std::move(options)) {}

  std::vector<float> Score(const Batch& batch) override;
  void BeginStep(const Denominators& denominators) override;
  Accumulated Accumulate(const Batch& batch) override;
  Applied ApplyStep(const OptimizerRates& rates) override;
  Accumulated Evaluate(const Batch& batch, const Denominators& denominators) override;
  std::function<void()> BeginSave(const std::filesystem::path& folder, bool with_optimizer) override;
  void Load(const std::filesystem::path& folder) override;
  Metrics Usage() override { return options_.usage(); }

 private:
  template <typename Method>
  Accumulated AskAbout(const Batch& batch, Method method, const std::vector<std::string>& columns,
                       const Denominators& denominators = {});
  std::vector<std::string> LossColumns() const;

  RemoteTeam& trainers_;
  Options options_;
};

}  // namespace reins
