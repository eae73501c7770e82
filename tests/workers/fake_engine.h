#pragma once

#include <algorithm>
#include <csignal>
#include <mutex>
#include <numeric>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "base/pulse.h"
#include "engine/engine.h"

namespace reins::testing {

// An engine with no model, whose results show what it was asked. It aborts if it is called against Engine's contract,
// or if its ranks, which meet in every call as real ones do, are not given the same calls at the same decode steps.
class FakeEngine final : public Engine {
 public:
  // As the first token of a prompt, each makes the decode step or the call on a batch do what it says.
  enum Fault : int8_t { kThrow = -1, kNeverFinish = -2, kRefuse = -3, kDie = -4, kHang = -5 };
  // A prompt {kTrace, n} takes n decode steps. Its responses are {device, decode step, the policy's state}, and in a
  // conversation also the length of its history.
  static constexpr TokenId kTrace = -6;

  explicit FakeEngine(StopRule stop_rule, EngineSettings settings = {}, Seat seat = {})
      : stop_rule_(std::move(stop_rule)), settings_(std::move(settings)), seat_(std::move(seat)) {}
  ~FakeEngine() override { CheckThread(); }

  static DeviceBudget Survey(DeviceChoice, const Seat&) { return {.cuda = false, .bytes = int64_t{1} << 40}; }

  std::string DeviceName() const override { return "a fake device"; }
  const MemoryPlan& Plan() const override { return plan_; }
  EngineUsage Usage() const override { return {.peak_memory_bytes = int64_t{1} << 40, .decode_steps = decode_steps_}; }

  void Submit(GroupRequest request) override {
    CheckThread();
    if (request.prompt.empty()) throw InputError("a prompt is empty");
    waiting_.push_back(std::move(request));
  }

  void Continue(NextTurn turn) override {
    CheckThread();
    auto listener = listening_.extract({turn.id, turn.response});
    REINS_CHECK(!listener.empty());
    if (turn.Ends()) return;
    Tokens& history = listener.mapped().history;
    history.insert(history.end(), turn.observation.begin(), turn.observation.end());
    waiting_.push_back(std::move(listener.mapped()));
  }

  bool Generating() const override { return !waiting_.empty(); }

  // Finishes the newest group. Its tokens count up from the prompt's first, and each log-prob is minus the number of
  // groups that were waiting.
  std::vector<GeneratedGroup> Advance() override {
    CheckThread();
    ++decode_steps_;
    if (Tokens& prompt = waiting_.back().prompt; prompt[0] == kTrace && --prompt[1] > 0) return {};
    const GroupRequest request = waiting_.back();
    if (request.prompt[0] == kNeverFinish) {
      std::this_thread::yield();
      return {};
    }
    Misbehave(request.prompt);
    GeneratedGroup group{request.id};
    for (int index = 0; index < request.responses; ++index) group.responses.push_back(Respond(request, index));
    waiting_.pop_back();
    return request.converses ? SplitIntoTurns(request, group) : std::vector{group};
  }

  bool AllAgree(bool yes) override { return AllSay(yes ? "yes" : "no", settings_.layouts.policy.tensor) && yes; }

  // A sender waits for its receivers, and one of those dies if it is sent minus its device as the policy's state.
  void SendWeights(const WeightLink& link) override {
    REINS_CHECK(std::this_thread::get_id() != owner_);
    const std::string key = NextTransfer(link);
    seat_.rendezvous->Set(key, std::to_string(policy_weight_));
    for (int64_t rank = 0; rank < link.receivers; ++rank) seat_.rendezvous->Get(key + "/" + std::to_string(rank));
    const std::lock_guard lock(mutex_);
    sending_.erase(link.name);
  }

  void ReceiveWeights(const WeightLink& link, int32_t weight_version) override {
    CheckThread();
    const std::string key = NextTransfer(link);
    policy_weight_ = std::stod(seat_.rendezvous->Get(key));
    if (policy_weight_ == -seat_.device) std::raise(SIGKILL);
    version_ = weight_version;
    seat_.rendezvous->Set(key + "/" + std::to_string(seat_.rank), "");
  }

  void DropLink(const std::string& name) override {
    const std::lock_guard lock(mutex_);
    sending_.erase(name);
    dropped_.insert(name);
  }

  int32_t WeightVersion() const override { return version_; }

  // Each token's id times -1 for the policy, -2 for the reference and -3 for the value model.
  std::vector<float> Score(Role role, const Batch& batch) override {
    CheckThread();
    REINS_CHECK(!Generating() || settings_.trains_while_generating);
    std::ranges::for_each(batch.prompts, Misbehave);
    REINS_CHECK(AllSay(std::to_string(decode_steps_), settings_.layouts.policy.tensor));
    REINS_CHECK(AllSay(std::to_string(static_cast<int>(role)), settings_.layouts.policy.Ranks()));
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
    if (role == Role::kPolicy) {
      const std::lock_guard lock(mutex_);
      REINS_CHECK(sending_.empty());
      ++version_;
    }
    return {WeightOf(role) += rates.learning_rate - rates.weight_decay};
  }

  Accumulated Evaluate(Role role, const Batch& batch, const Denominators& denominators) override {
    const auto samples = static_cast<double>(batch.samples.size());
    Accumulated result{Score(role, batch),
                       {{"loss", 0},
                        {"samples", samples},
                        {"tokens", denominators.tokens},
                        {"sequences", denominators.sequences},
                        {"positive_tokens", denominators.positive_tokens}}};
    if (samples > 0) result.metrics.insert({{"samples_min", samples}, {"samples_max", samples}});
    for (const auto& [name, values] : batch.per_token)
      result.metrics[name] = std::reduce(values.begin(), values.end(), 0.0);
    return result;
  }

  // A role's state is one number, which ApplyStep adds to and reports. Writing waits while the folder holds "hold".
  StateWriter SaveState(Role role, bool with_optimizer) override {
    CheckThread();
    return [weight = WeightOf(role), with_optimizer, owner = owner_,
            rank = seat_.rank](const std::filesystem::path& folder) {
      REINS_CHECK(std::this_thread::get_id() != owner);
      while (exists(folder / "hold")) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      create_directory(folder / "weights");  // As the real one does, which fails with the library's own exception.
      WriteFileDurably(folder / WeightFile(rank), std::to_string(weight));
      if (with_optimizer && rank == 0) WriteFileDurably(folder / "optimizer", "");
    };
  }

  void LoadState(Role role, const std::filesystem::path& folder) override {
    WeightOf(role) = std::stod(ReadFile(folder / WeightFile(seat_.rank)));
  }

  void SaveGradients(Role, const std::filesystem::path&) override { throw Error("the fake engine has no gradients"); }
  void SaveGenerationWeights(const std::filesystem::path&) override { throw Error("the fake engine has no weights"); }

 private:
  void CheckThread() const { REINS_CHECK(std::this_thread::get_id() == owner_); }

  static std::string WeightFile(int64_t rank) { return "weight" + std::to_string(rank); }
  double& WeightOf(Role role) { return role == Role::kPolicy ? policy_weight_ : value_weight_; }

  static void Misbehave(const Tokens& prompt) {
    if (prompt[0] == kThrow) throw std::runtime_error("the device failed: " + std::string(1'000'000, '\xff'));
    if (prompt[0] == kRefuse) throw InputError("a prompt is refused");
    if (prompt[0] == kDie) std::raise(SIGKILL);
    while (prompt[0] == kHang) std::this_thread::sleep_for(std::chrono::seconds(1));
  }

  // A collective of `size` neighbouring ranks.
  bool AllSay(const std::string& word, int64_t size) {
    if (size == 1) return true;
    ++collectives_entered;
    const std::string meeting = seat_.team + "/" + std::to_string(size) + "/" + std::to_string(meetings_[size]++) + "/";
    seat_.rendezvous->Set(meeting + std::to_string(seat_.rank), word);
    bool same = true;
    for (int64_t member = 0; member < size; ++member) {
      same &= seat_.rendezvous->Get(meeting + std::to_string((seat_.rank / size * size) + member)) == word;
    }
    return same;
  }

  std::string NextTransfer(const WeightLink& link) {
    const std::lock_guard lock(mutex_);
    if (dropped_.contains(link.name)) throw TransientError("the link was dropped");
    if (!settings_.mirrors_policy) sending_.insert(link.name);
    return link.name + "/weights/" + std::to_string(transfers_[link.name]++);
  }

  std::vector<GeneratedGroup> SplitIntoTurns(const GroupRequest& request, const GeneratedGroup& group) {
    std::vector<GeneratedGroup> turns;
    int32_t number = request.first_response;
    for (const Response& response : group.responses) {
      GroupRequest& own = listening_[{request.id, number}] = request;
      own.responses = 1;
      own.first_response = number;
      own.history.insert(own.history.end(), response.tokens.begin(), response.tokens.end());
      turns.push_back({request.id, {response}, number++});
    }
    return turns;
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
    response.weight_version = version_;
    if (request.prompt[0] == kTrace) {
      response.tokens = {seat_.device, static_cast<TokenId>(decode_steps_), static_cast<TokenId>(policy_weight_)};
      if (request.converses) response.tokens.push_back(static_cast<TokenId>(request.history.size()));
    }
    return response;
  }

  const std::thread::id owner_ = std::this_thread::get_id();
  StopRule stop_rule_;
  EngineSettings settings_;
  Seat seat_;
  MemoryPlan plan_{.cache_pages = 64, .decode_rows = 8};
  std::vector<GroupRequest> waiting_;
  std::map<std::pair<uint64_t, int32_t>, GroupRequest> listening_;
  std::map<Role, Denominators> denominators_;
  double policy_weight_ = 0;
  double value_weight_ = 0;
  int32_t version_ = 0;
  int64_t decode_steps_ = 0;
  std::map<int64_t, int64_t> meetings_;  // By size.

  std::mutex mutex_;
  std::map<std::string, int64_t> transfers_;
  std::set<std::string> sending_, dropped_;
};

}  // namespace reins::testing
