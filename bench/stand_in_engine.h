#pragma once

#include <deque>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/memory_size.h"
#include "base/random.h"
#include "engine/engine.h"

namespace reins {

// An engine that takes no time, and whose results are as large and as irregular as a real one's. A response ends
// within a tenth of its limit.
class StandInEngine final : public Engine {
 public:
  static constexpr TokenId kEndOfText = 0;

  static DeviceBudget Survey(DeviceChoice, const Seat&) { return {.cuda = true, .bytes = 79 * kGiB}; }

  StandInEngine(const JobShapes& shapes, const EngineSettings& settings, StopRule stop_rule)
      : plan_(PlanMemory(shapes, settings, Survey({}, {}))), stop_rule_(std::move(stop_rule)) {
    for (int64_t i = 0; i < 2 * settings.max_sequence_length; ++i) {
      const uint64_t draw = SubKey(settings.seed, i);
      tokens_.push_back(static_cast<TokenId>(draw % shapes.policy.vocab));
      log_probs_.push_back(-static_cast<float>(draw >> 48U) / 65536);
    }
  }

  std::string DeviceName() const override { return "stand-ins"; }
  const MemoryPlan& Plan() const override { return plan_; }
  EngineUsage Usage() const override { return {}; }

  void Submit(GroupRequest request) override { waiting_.push_back(std::move(request)); }
  void Continue(NextTurn) override { throw InputError("stand-in workers answer once: set max_rollout_turns to 1"); }
  bool Generating() const override { return !waiting_.empty(); }

  std::vector<GeneratedGroup> Advance() override {
    const GroupRequest& request = waiting_.front();
    std::vector<GeneratedGroup> finished(1, {request.id});
    for (int index = 0; index < request.responses; ++index) {
      const uint64_t draw = SubKey(request.key, index);
      const auto begin = static_cast<int64_t>(draw % (tokens_.size() / 2));
      const int64_t end =
          begin + request.max_new_tokens - static_cast<int64_t>(draw % CeilDiv(request.max_new_tokens, 10));
      Response& response = finished[0].responses.emplace_back();
      response.tokens.assign(tokens_.begin() + begin, tokens_.begin() + end);
      response.tokens.back() = kEndOfText;
      response.log_probs.assign(log_probs_.begin() + begin, log_probs_.begin() + end);
      response.weight_version = weight_version_;
      response.stop_reason = stop_rule_(request, index, response.tokens).value_or(StopReason::kLength);
    }
    waiting_.pop_front();
    return finished;
  }

  bool AllAgree(bool yes) override { return yes; }
  void SendWeights(const WeightLink&) override {}
  void ReceiveWeights(const WeightLink&, int32_t weight_version) override { weight_version_ = weight_version; }
  void DropLink(const std::string&) override {}
  int32_t WeightVersion() const override { return weight_version_; }

  std::vector<float> Score(Role, const Batch& batch) override {
    std::vector<float> scores;
    scores.reserve(batch.TokenOffsets().back());
    for (const Sample& sample : batch.samples) {
      scores.insert(scores.end(), log_probs_.begin(), log_probs_.begin() + std::ssize(sample.tokens));
    }
    return scores;
  }

  void BeginStep(Role, const Denominators&) override {}
  Accumulated Accumulate(Role role, const Batch& batch) override { return {Score(role, batch), {{"loss", 0}}}; }
  Applied ApplyStep(Role role, const OptimizerRates&) override {
    if (role == Role::kPolicy) ++weight_version_;
    return {};
  }
  Accumulated Evaluate(Role role, const Batch& batch, const Denominators&) override { return Accumulate(role, batch); }

  StateWriter SaveState(Role, bool) override { RefuseState(); }
  void LoadState(Role, const std::filesystem::path&) override { RefuseState(); }
  void SaveGradients(Role, const std::filesystem::path&) override { RefuseState(); }
  void SaveGenerationWeights(const std::filesystem::path&) override { RefuseState(); }

 private:
  [[noreturn]] static void RefuseState() {
    throw InputError("stand-in workers have no state: leave checkpointing off");
  }

  MemoryPlan plan_;
  StopRule stop_rule_;
  Tokens tokens_;
  std::vector<float> log_probs_;
  std::deque<GroupRequest> waiting_;
  int32_t weight_version_ = 0;
};

}  // namespace reins
