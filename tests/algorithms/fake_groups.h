#pragma once

#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "algorithms/groups.h"
#include "base/safetensors.h"
#include "tests/data/byte_model.h"
#include "tests/support/fake_clock.h"

namespace reins::testing {

// Plays every role for the byte model, and records what it is asked. Generating takes 2 s, scoring 0.5 s, and an
// optimizer step 1 s. Groups finish in the reverse of the order asked for.
class FakeGroups final : public TrainingGroup, public GenerationGroup {
 public:
  static constexpr float kGenerationLogProb = -0.12345679F;
  static constexpr float kPolicyLogProb = -0.25F;
  static constexpr float kReferenceLogProb = -0.5F;

  struct Update {
    Denominators denominators;
    Batch batch;
    OptimizerRates rates;
  };

  // As newly started workers are.
  void Restart() {
    weight = 0;
    version = 0;
    generator_version = -1;
    waiting_.clear();
    listening.clear();
  }

  Groups groups() { return {this, this, &reference_}; }

  void Submit(const std::vector<GroupRequest>& requests) override {
    calls += "generate ";
    clock.Advance(Seconds(2));
    submitted.push_back(requests);
    const std::lock_guard lock(mutex_);
    for (const GroupRequest& request : requests) {
      for (int32_t i = 0; i < (request.converses ? request.responses : 1); ++i) {
        GroupRequest& own = waiting_.emplace_back(request, generator_version).first;
        own.first_response = i;
        if (own.converses) own.responses = 1;
      }
    }
  }

  void Continue(std::vector<NextTurn> turns) override {
    const std::lock_guard lock(mutex_);
    for (const NextTurn& turn : turns) {
      auto [request, version] = listening.at({turn.id, turn.response});
      listening.erase({turn.id, turn.response});
      if (turn.Ends()) continue;
      request.history.insert(request.history.end(), turn.observation.begin(), turn.observation.end());
      request.max_new_tokens = turn.max_new_tokens;
      request.stop_strings = turn.stop_strings;
      waiting_.emplace_back(request, version);
    }
  }

  void Interrupt() override {}

  std::vector<GeneratedGroup> TakeFinished(Seconds /*patience*/) override {
    const std::lock_guard lock(mutex_);
    if (waiting_.empty()) return {};
    const auto next = waiting_.begin() + static_cast<int64_t>(pick(waiting_.size()));
    auto [request, submitted_at] = waiting_.at(next - waiting_.begin());
    waiting_.erase(next);
    const int32_t began_at = starts_late() ? generator_version : submitted_at;
    GeneratedGroup group{.id = request.id, .first_response = request.first_response};
    for (int i = 0; i < request.responses; ++i) {
      Response response{.tokens = BytesOf(reply(request, request.first_response + i)),
                        .stop_reason = StopReason::kStopToken,
                        .weight_version = began_at};
      response.tokens.push_back(kEnd);
      if (!request.synthetic_lengths.empty()) response.tokens.resize(request.synthetic_lengths.at(i));
      if (std::ssize(response.tokens) > request.max_new_tokens) {
        response.tokens.resize(request.max_new_tokens);
        response.stop_reason = StopReason::kLength;
      }
      response.log_probs.assign(response.tokens.size(), log_prob(began_at));
      group.responses.push_back(response);
    }
    if (request.converses) {
      const Tokens& written = group.responses[0].tokens;
      request.history.insert(request.history.end(), written.begin(), written.end());
      listening[{request.id, request.first_response}] = {request, began_at};
    }
    return {group};
  }

  void UpdateWeights() override {
    const std::lock_guard lock(mutex_);
    if (takes_weights) generator_version = version;
    sent_versions.push_back(version);
  }

  std::vector<float> Score(const Batch& batch) override { return Answer("previous ", batch, kPolicyLogProb); }

  void BeginStep(const Denominators& denominators) override { updates.push_back({denominators}); }

  Accumulated Accumulate(const Batch& batch) override {
    updates.back().batch = batch;
    const auto count = static_cast<double>(updates.size());
    return {std::vector(batch.TokenOffsets().back(), kPolicyLogProb),
            {{"loss", count * loss}, {"probs_ratio_min", count}, {"probs_ratio_max", count}}};
  }

  Applied ApplyStep(const OptimizerRates& rates) override {
    calls += "update ";
    clock.Advance(Seconds(1));
    updates.back().rates = rates;
    ++weight;
    ++version;
    after_update();
    return {static_cast<double>(updates.size()) * grad_norm};
  }

  Accumulated Evaluate(const Batch& batch, const Denominators& /*denominators*/) override {
    return {Answer("evaluate ", batch, kPolicyLogProb), {{"loss", loss}}};
  }

  // The state is `weight`, which each update raises by 1.
  std::function<void()> BeginSave(const std::filesystem::path& folder, bool with_optimizer) override {
    calls += "save ";
    clock.Advance(save_time);
    return [this, folder, with_optimizer, saved = weight] {
      before_writing(folder);
      const std::string_view bytes(reinterpret_cast<const char*>(&saved), sizeof saved);
      for (const std::string part : {"weights", "optimizer/mean"}) {
        if (part != "weights" && !with_optimizer) continue;
        std::filesystem::create_directories(folder / part);
        WriteModelSafetensors(folder / part, {{"w", "F32", {1}}}, [&](size_t /*index*/) { return bytes; });
      }
    };
  }

  void Load(const std::filesystem::path& folder) override {
    calls += "load ";
    std::memcpy(&weight, SafetensorsReader::OpenModel(folder / "weights").tensors().at("w").bytes.data(),
                sizeof weight);
    version = std::filesystem::exists(folder / "optimizer") ? static_cast<int32_t>(weight) : 0;
  }

  Metrics Usage() override { return {{"graphs_captured", 3}}; }

  // The first response to a prompt repeats its digits, and the others say 999.
  std::function<std::string(const GroupRequest&, int)> reply = [](const GroupRequest& request, int index) {
    std::string digits;
    for (const TokenId id : request.prompt) {
      if (id >= '0' && id <= '9') digits += static_cast<char>(id);
    }
    return index == 0 ? digits : "999";
  };
  // Which of the waiting requests finishes next, counted from the oldest.
  std::function<size_t(size_t)> pick = [](size_t waiting) { return waiting - 1; };
  std::function<bool()> starts_late = [] { return false; };  // Under the weights that the generator has at the end.
  std::function<float(int32_t)> log_prob = [](int32_t /*version*/) { return kGenerationLogProb; };
  bool takes_weights = true;
  std::function<void()> after_update = [] {};
  std::function<void(const std::filesystem::path&)> before_writing = [](const std::filesystem::path& /*folder*/) {};
  Seconds save_time{0};
  float weight = 0;
  int32_t version = 0;
  int32_t generator_version = -1;
  double loss = 1;  // Update n reports n times these.
  double grad_norm = 1;

  FakeClock clock;
  std::string calls;
  std::vector<std::vector<GroupRequest>> submitted;
  std::vector<int32_t> sent_versions;
  std::vector<Update> updates;
  std::map<std::pair<uint64_t, int32_t>, std::pair<GroupRequest, int32_t>> listening;  // Conversations, between turns.

 private:
  struct Reference final : ScoringGroup {
    explicit Reference(FakeGroups& owner) : owner(owner) {}
    std::vector<float> Score(const Batch& batch) override {
      return owner.Answer("reference ", batch, kReferenceLogProb);
    }
    FakeGroups& owner;
  };

  std::vector<float> Answer(const char* call, const Batch& batch, float value) {
    calls += call;
    clock.Advance(Seconds(0.5));
    std::vector<float> log_probs(batch.TokenOffsets().back(), value);
    return log_probs;
  }

  Reference reference_{*this};
  std::mutex mutex_;                                       // For generation, which a second thread may drive.
  std::vector<std::pair<GroupRequest, int32_t>> waiting_;  // With the generator's version when each came.
};

}  // namespace reins::testing
