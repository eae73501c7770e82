#include "algorithms/rollouts/exchange.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

#include "algorithms/rollouts/reward_model.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/pulse.h"
#include "base/random.h"
#include "spec/config/env_config.h"

namespace reins {
namespace {

// How soon notices are shown, and the job's end is seen, while nothing else happens.
constexpr Seconds kPatience{1};

bool HasSlowEnvironment(const JobConfig& job) {
  return job.rollout.max_rollout_turns > 1 || HasUsersEnvironment(job) ||
         FindEnvironment<CodeEnvConfig>(job) != nullptr;
}

const std::string& EnvironmentName(const Topic& topic) { return topic.prompt.row->source->env_name; }

bool HasRewardModel(const Topic& topic, const PromptData& data) {
  return topic.environment != nullptr && !data.environments.contains(EnvironmentName(topic));
}

}  // namespace

struct Exchange::Order {
  Ticket first_sample = 0;
  int64_t group_size = 0;
  Samples samples;
  int64_t open = 0;        // Samples that have not ended.
  int64_t generating = 0;  // Those of them whose turn is the model's.
  int64_t gathered = 0;    // Those of them that wait for the reward model, which scores once all are written.
  FailureWatch::Tallies tallies;
};

struct Exchange::Place {
  Order& order;
  int64_t index;

  Dialogue& dialogue() const { return order.samples.dialogues[index]; }
  uint64_t sample() const { return order.first_sample + index; }
  NextTurn Addressed(NextTurn turn = {}) const {
    turn.response = static_cast<int32_t>(index % order.group_size);
    turn.id = sample() - turn.response;
    return turn;
  }
};

struct Exchange::Answered {
  uint64_t sample = 0;
  Feedback feedback;
};

// Where environments leave their answers. They may outlive the exchange, and the generators.
class Exchange::Mailbox {
 public:
  // It interrupts the wait for these generators, if any.
  explicit Mailbox(GenerationGroup* generation) : generation_(generation) {}

  void Post(Answered answer) {
    const std::lock_guard lock(mutex_);
    answers_.push_back(std::move(answer));
    RingOnce();
  }

  void Ring() {
    const std::lock_guard lock(mutex_);
    RingOnce();
  }

  bool AwaitRing() {
    std::unique_lock lock(mutex_);
    return bell_.wait_for(lock, kPatience, [&] { return rung_; });
  }

  std::vector<Answered> Take() {
    const std::lock_guard lock(mutex_);
    rung_ = false;
    return std::exchange(answers_, {});
  }

  void Disconnect() {
    const std::lock_guard lock(mutex_);
    generation_ = nullptr;
  }

 private:
  void RingOnce() {
    if (std::exchange(rung_, true)) return;
    bell_.notify_one();
    if (generation_ != nullptr) generation_->Interrupt();
  }

  std::mutex mutex_;
  std::condition_variable bell_;
  GenerationGroup* generation_;
  std::vector<Answered> answers_;
  bool rung_ = false;
};

Exchange::Exchange(const PreparedJob& job, const Groups& groups)
    : job_(job),
      data_(job.DataAs<PromptData>()),
      generation_(*groups.generation),
      slow_(HasSlowEnvironment(job.config)),
      environments_(data_.environments),
      mailbox_(std::make_shared<Mailbox>(slow_ ? &generation_ : nullptr)),
      failures_(job.config) {
  for (const auto& [name, config] : job.config.environments) {
    if (const auto* reward = std::get_if<RewardModelEnvConfig>(&config->kind)) {
      environments_[name] = MakeRewardModelEnvironment(*job.model.reward, *reward, *groups.reward,
                                                       std::bind_front(&Notices::Post, data_.notices));
    }
  }
}

Exchange::~Exchange() {
  relaying_ = false;
  mailbox_->Ring();
  if (relay_.valid()) relay_.wait();
  mailbox_->Disconnect();
}

Exchange::Ticket Exchange::Open(const Draw& draw, std::span<const int64_t> rows) {
  Samples samples;
  for (Prompt& prompt : draw.source.At(rows)) samples.topics.push_back({std::move(prompt), &draw.source});
  if (!job_.config.bench) ForEachInParallel(rows.size(), [&](size_t i) { Introduce(samples.topics[i]); });

  StopRelay();
  Order& order = orders_.emplace_back(Order{next_sample_, draw.group_size, std::move(samples)});
  order.samples.dialogues.reserve(rows.size() * draw.group_size);
  for (size_t i = 0; i < rows.size(); ++i, next_sample_ += draw.group_size) {
    const Topic& topic = order.samples.topics[i];
    const Prompt& prompt = topic.prompt;
    order.samples.dialogues.insert(order.samples.dialogues.end(), draw.group_size, Dialogue(job_, topic));
    if (prompt.overlong) continue;
    order.generating = order.open += draw.group_size;
    if (topic.environment != nullptr) order.tallies[EnvironmentName(topic)].samples += draw.group_size;
    unsent_.push_back({.id = next_sample_,
                       .prompt = prompt.tokens,
                       .responses = static_cast<int32_t>(draw.group_size),
                       .max_new_tokens = static_cast<int32_t>(MostNewTokens(prompt, job_.config.policy.generation)),
                       .sampling = draw.sampling,
                       .key = SubKey(draw.key, draw.first_group + i),
                       .synthetic_lengths = prompt.synthetic_lengths,
                       .urgent = draw.urgent,
                       .images = prompt.images,
                       .stop_strings = topic.stop_strings,
                       .converses = topic.converses});
  }
  return order.first_sample;
}

void Exchange::Introduce(Topic& topic) const {
  const std::string& record = topic.prompt.row->record;
  topic.environment = environments_.at(EnvironmentName(topic)).get();
  topic.messages = TextMessages(topic.prompt);
  topic.row = std::make_shared<const Json>(record.empty() ? Json::object() : Json::parse(record));
  topic.stop_strings = topic.environment->StopStrings();
  topic.converses = job_.config.rollout.max_rollout_turns > 1 && topic.environment->MayContinue();
}

Exchange::Samples Exchange::Await(Ticket ticket, Timings& timings) {
  StopRelay();
  if (!unsent_.empty()) generation_.Submit(std::exchange(unsent_, {}));
  const auto order = std::ranges::find(orders_, ticket, &Order::first_sample);
  std::ignore = timings.Time(phase::kReward);  // So that every step has one.
  while (order->open > 0) {
    // An environment answers within its own time limit, which may be longer than the watchdog's.
    if (order->open > order->generating + order->gathered) Pulse();
    if (order->generating > 0) {
      Pump(/*awaits_generators=*/true);
    } else {
      const auto timed = timings.Time(phase::kReward);
      for (const auto& [name, environment] : environments_) environment->Flush();
      Pump(slow_ && Generating());
    }
    data_.notices->Show();
    failures_.Check(order->tallies);
  }
  for (const std::string& notice : failures_.Close(order->tallies)) data_.notices->Post(notice);
  data_.notices->Show();
  Samples samples = std::move(order->samples);
  orders_.erase(order);
  if (slow_ && !orders_.empty()) StartRelay();
  return samples;
}

void Exchange::Pump(bool awaits_generators) {
  std::vector<NextTurn> turns;
  if (awaits_generators) {
    Hear(generation_.TakeFinished(kPatience), turns);
  } else if (!mailbox_->AwaitRing()) {
    Hear(generation_.TakeFinished(Seconds(0)), turns);  // Which throws if the job has lost its workers.
  }
  Answer(mailbox_->Take(), turns);
  if (!turns.empty()) generation_.Continue(std::move(turns));
}

void Exchange::Hear(std::vector<GeneratedGroup> finished, std::vector<NextTurn>& turns) {
  std::vector<Place> places;
  places.reserve(finished.size());
  for (const GeneratedGroup& group : finished) {
    const Place& first = places.emplace_back(Find(group.id + group.first_response));
    REINS_CHECK(std::ssize(group.responses) == (first.dialogue().topic().converses ? 1 : first.order.group_size));
    first.order.generating -= std::ssize(group.responses);
    if (HasRewardModel(first.dialogue().topic(), data_)) first.order.gathered += std::ssize(group.responses);
  }
  const auto hear = [&](size_t group) {
    Place place = places[group];
    for (Response& response : finished[group].responses) {
      Dialogue& dialogue = place.dialogue();
      dialogue.Hear(std::move(response));
      const auto answer = [mailbox = mailbox_, sample = place.sample()](Feedback feedback) {
        mailbox->Post({sample, std::move(feedback)});
      };
      if (Environment* environment = dialogue.topic().environment) {
        environment->Step(dialogue.Question(place.sample()), answer);
      } else {
        answer({.reward = static_cast<float>(place.index % 2)});
      }
      ++place.index;
    }
  };
  ForEachInParallel(finished.size(), hear);
  // A last turn's pages are free at once, and not only when its reward has come.
  for (const Place& place : places) {
    if (place.dialogue().topic().converses && !place.dialogue().MayGoOn()) turns.push_back(place.Addressed());
  }
}

void Exchange::Answer(std::vector<Answered> answers, std::vector<NextTurn>& turns) {
  std::vector<std::pair<Place, Feedback>> awaited;  // By a generator.
  const auto answer = [&](const Place& place, Feedback& feedback) {
    const bool expects_more = !feedback.failure && !feedback.terminated;
    std::optional<NextTurn> next = place.dialogue().Answer(std::move(feedback));
    if (expects_more && !next) place.dialogue().topic().environment->Abandon(place.sample());
    return next;
  };
  for (Answered& answered : answers) {
    const Place place = Find(answered.sample);
    if (place.dialogue().MayGoOn()) {
      awaited.emplace_back(place, std::move(answered.feedback));
    } else {
      answer(place, answered.feedback);
      Close(place);
    }
  }
  std::vector<std::optional<NextTurn>> next(awaited.size());
  ForEachInParallel(awaited.size(), [&](size_t i) { next[i] = answer(awaited[i].first, awaited[i].second); });
  for (size_t i = 0; i < awaited.size(); ++i) {
    const Place& place = awaited[i].first;
    if (next[i]) {
      ++place.order.generating;
    } else {
      Close(place);
    }
    turns.push_back(place.Addressed(std::move(next[i]).value_or(NextTurn{})));
  }
}

void Exchange::Close(const Place& place) {
  --place.order.open;
  Pulse();
  const Topic& topic = place.dialogue().topic();
  if (HasRewardModel(topic, data_)) --place.order.gathered;
  const Reply& reply = place.dialogue().reply();
  if (reply.Failed()) {
    FailureWatch::Tally& tally = place.order.tallies.at(EnvironmentName(topic));
    if (tally.failed++ == 0) tally.example = absl::StrCat(topic.prompt.row->Location(), ": ", *reply.feedback.failure);
  }
  if (reply.ending == Ending::kTurnLimit && job_.config.rollout.max_rollout_turns == 1 &&
      !std::exchange(told_of_turn_limit_, true)) {
    data_.notices->Post(absl::StrCat("env.", EnvironmentName(topic), " wants conversations to go on, but ",
                                     AlgorithmName(job_.config.algorithm),
                                     ".max_rollout_turns is 1. Raise it to let the model read the observations"));
  }
}

Exchange::Place Exchange::Find(uint64_t sample) {
  const auto order = std::ranges::find_if(
      orders_, [&](const Order& open) { return sample - open.first_sample < open.samples.dialogues.size(); });
  REINS_CHECK(order != orders_.end());
  return {*order, static_cast<int64_t>(sample - order->first_sample)};
}

bool Exchange::Generating() const {
  return std::ranges::any_of(orders_, [](const Order& order) { return order.generating > 0; });
}

void Exchange::StartRelay() {
  relaying_ = true;
  relay_ = std::async(std::launch::async, [this] {
    while (relaying_ && std::ranges::any_of(orders_, &Order::open)) Pump(Generating());
  });
}

void Exchange::StopRelay() {
  if (!relay_.valid()) return;
  relaying_ = false;
  mailbox_->Ring();
  relay_.get();
}

}  // namespace reins
