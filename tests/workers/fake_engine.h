#pragma once

#include <csignal>
#include <fstream>
#include <iostream>
#include <thread>

#include "base/error.h"
#include "engine/engine.h"

namespace reins::testing {

// An engine with no model, whose results show what it was asked. It aborts if it is called against Engine's contract.
class FakeEngine final : public Engine {
 public:
  // As the first token of a prompt, each makes the next decode step do what it says.
  enum Fault : int8_t { kThrow = -1, kCrash = -2, kFreeze = -3, kNeverFinish = -4 };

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
    if (request.prompt[0] < 0) Fail(request.prompt[0]);
    GeneratedGroup group{request.id};
    for (int index = 0; index < request.responses; ++index) group.responses.push_back(Respond(request, index));
    waiting_.pop_back();
    return {group};
  }

  std::vector<float> PolicyLogProbs(const Batch& batch) override { return Score(batch, -1); }
  std::vector<float> ReferenceLogProbs(const Batch& batch) override { return Score(batch, -2); }

  void BeginStep(const Denominators& denominators) override { denominators_ = denominators; }

  Accumulated Accumulate(const Batch& batch) override {
    return {Score(batch, -1),
            {{"loss", 0},
             {"samples", static_cast<double>(batch.samples.size())},
             {"tokens", denominators_.tokens},
             {"sequences", denominators_.sequences}}};
  }

  Applied ApplyStep(const OptimizerRates& rates) override { return {rates.learning_rate - rates.weight_decay}; }

  void SaveWeights(const std::filesystem::path& folder) override { std::ofstream(folder / "weights") << "saved"; }
  void SaveGradients(const std::filesystem::path& folder) override { SaveWeights(folder); }

 private:
  void CheckThread() const { REINS_CHECK(std::this_thread::get_id() == owner_); }

  static void Fail(TokenId fault) {
    if (fault == kThrow) throw std::runtime_error("the device failed: " + std::string(1'000'000, '\xff'));
    std::cerr << "about to fail";
    std::raise(fault == kCrash ? SIGKILL : SIGSTOP);
  }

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

  // Each token's id times `factor`.
  std::vector<float> Score(const Batch& batch, float factor) const {
    CheckThread();
    REINS_CHECK(!Generating());
    std::vector<float> scores;
    for (const Sample& sample : batch.samples) {
      for (const TokenId token : sample.tokens) scores.push_back(factor * static_cast<float>(token));
    }
    return scores;
  }

  const std::thread::id owner_ = std::this_thread::get_id();
  StopRule stop_rule_;
  MemoryPlan plan_;
  std::vector<GroupRequest> waiting_;
  Denominators denominators_;
  int64_t decode_steps_ = 0;
};

}  // namespace reins::testing
