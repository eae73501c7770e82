#pragma once

#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "engine/engine.h"

namespace reins::testing {

// An engine with no model, whose results show what it was asked. It aborts if it is called against Engine's contract.
class FakeEngine final : public Engine {
 public:
  // As the first token of a prompt, each makes the next decode step do what it says.
  enum Fault : int8_t { kThrow = -1, kNeverFinish = -2 };

  explicit FakeEngine(StopRule stop_rule) : stop_rule_(std::move(stop_rule)) {}
  ~FakeEngine() override { CheckThread(); }

  std::string DeviceName() const override { return "a fake device"; }
  const MemoryPlan& Plan() const override { return plan_; }
  EngineUsage Usage() const override { return {.peak_memory_bytes = int64_t{1} << 40, .decode_steps = decode_steps_}; }

  void Submit(GroupRequest request) override {
    CheckThread();
    if (request.prompt.empty()) throw InputError("a prompt is empty");
    waiting_.push_back(std::move(request));
  }

  bool Generating() const override { return !waiting_.empty(); }

  // Finishes the newest group. Its tokens count up from the prompt's first, and each log-prob is minus the number of
  // groups that were waiting.
  std::vector<GeneratedGroup> Advance() override {
    CheckThread();
    ++decode_steps_;
    const GroupRequest request = waiting_.back();
    if (request.prompt[0] == kNeverFinish) {
      std::this_thread::yield();
      return {};
    }
    if (request.prompt[0] == kThrow) throw std::runtime_error("the device failed: " + std::string(1'000'000, '\xff'));
    GeneratedGroup group{request.id};
    for (int index = 0; index < request.responses; ++index) group.responses.push_back(Respond(request, index));
    waiting_.pop_back();
    return {group};
  }

  bool AllAgree(bool yes) override { return yes; }
  void SendWeights(const WeightLink&) override {}
  void ReceiveWeights(const WeightLink&, int32_t) override {}
  void DropLink(const std::string&) override {}
  int32_t WeightVersion() const override { return 0; }

  // Each token's id times -1 for the policy, -2 for the reference and -3 for the value model.
  std::vector<float> Score(Role role, const Batch& batch) override {
    CheckThread();
    REINS_CHECK(!Generating());
    const float factor = -1 - static_cast<float>(role);
    std::vector<float> scores;
    for (const Sample& sample : batch.samples) {
      for (const TokenId token : sample.tokens) scores.push_back(factor * static_cast<float>(token));
    }
    return scores;
  }

  void BeginStep(Role role, const Denominators& denominators) override { denominators_[role] = denominators; }

  Accumulated Accumulate(Role role, const Batch& batch) override {
    return Evaluate(role, batch, denominators_.at(role));
  }

  Applied ApplyStep(Role role, const OptimizerRates& rates) override {
    return {weight_[role] += rates.learning_rate - rates.weight_decay};
  }

  Accumulated Evaluate(Role role, const Batch& batch, const Denominators& denominators) override {
    return {Score(role, batch),
            {{"loss", 0},
             {"samples", static_cast<double>(batch.samples.size())},
             {"tokens", denominators.tokens},
             {"sequences", denominators.sequences},
             {"positive_tokens", denominators.positive_tokens}}};
  }

  // A role's state is one number, which ApplyStep adds to and reports. Writing waits while the folder holds "hold".
  StateWriter SaveState(Role role, bool with_optimizer) override {
    CheckThread();
    return [weight = weight_[role], with_optimizer, owner = owner_](const std::filesystem::path& folder) {
      REINS_CHECK(std::this_thread::get_id() != owner);
      while (exists(folder / "hold")) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      WriteFileDurably(folder / "weight", std::to_string(weight));
      if (with_optimizer) WriteFileDurably(folder / "optimizer", "");
    };
  }

  void LoadState(Role role, const std::filesystem::path& folder) override {
    weight_[role] = std::stod(ReadFile(folder / "weight"));
  }

  void SaveGradients(Role, const std::filesystem::path&) override { throw Error("the fake engine has no gradients"); }
  void SaveGenerationWeights(const std::filesystem::path&) override { throw Error("the fake engine has no weights"); }

 private:
  void CheckThread() const { REINS_CHECK(std::this_thread::get_id() == owner_); }

  Response Respond(const GroupRequest& request, int index) const {
    Response response;
    std::optional<StopReason> stop;
    while (!stop && std::ssize(response.tokens) < request.max_new_tokens) {
      response.tokens.push_back(request.prompt[0] + static_cast<TokenId>(response.tokens.size()));
      response.log_probs.push_back(-static_cast<float>(waiting_.size()));
      stop = stop_rule_(request, index, response.tokens);
    }
    response.stop_reason = stop.value_or(StopReason::kLength);
    return response;
  }

  const std::thread::id owner_ = std::this_thread::get_id();
  StopRule stop_rule_;
  MemoryPlan plan_;
  std::vector<GroupRequest> waiting_;
  std::map<Role, Denominators> denominators_;
  std::map<Role, double> weight_;
  int64_t decode_steps_ = 0;
};

}  // namespace reins::testing
