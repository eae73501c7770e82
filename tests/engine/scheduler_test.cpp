#include "engine/generation/scheduler.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "base/random.h"
#include "engine/kernels/decode_work.h"

namespace reins {
namespace {

constexpr int kTokenValues = 100;

// Depends on every token before it and on the random number, so any mix-up changes the response.
TokenId Draw(const Tokens& history, double uniform) {
  auto key = static_cast<uint64_t>(uniform * 1e15);
  for (const TokenId token : history) key = SubKey(key, token);
  return static_cast<TokenId>(key % kTokenValues);
}

std::optional<StopReason> StopAtZero(const GroupRequest& /*request*/, int /*index*/, const Tokens& tokens) {
  return tokens.back() == 0 ? std::optional(StopReason::kStopToken) : std::nullopt;
}

Tokens GenerateAlone(const GroupRequest& request, int index) {
  Tokens history = request.prompt;
  history.insert(history.end(), request.history.begin(), request.history.end());
  Tokens drawn;
  while (std::ssize(drawn) < request.max_new_tokens && (drawn.empty() || drawn.back() != 0)) {
    const size_t place = request.history.size() + drawn.size();
    drawn.push_back(Draw(history, UniformFromKey(SubKey(SubKey(request.key, index), place))));
    history.push_back(drawn.back());
  }
  return drawn;
}

size_t ImagesIn(const Tokens& prompt) { return prompt.front() % 3; }

// A device whose cache holds the tokens themselves. It reads them back through the kernel's work list.
class FakeDevice {
 public:
  FakeDevice(int64_t rows, int64_t pages)
      : planner_(rows, /*heads_per_kv_head=*/20, 7), cache_(pages * kPageTokens, -1) {}

  Tokens Run(const DecodeStep& step) {
    Prefill(step.prefill);
    const Tokens before = cache_;
    for (const DecodeRow& row : step.rows) {
      cache_.at(row.slot) = row.previous_row == DecodeRow::kNoRow ? row.token : drawn_.at(row.previous_row);
    }
    const DecodeWork work = planner_.Plan(step.context);
    RC_ASSERT(std::ssize(work.items) <= planner_.MaxItems() && work.part_starts.back() <= planner_.MaxParts());
    std::vector<Tokens> parts(work.part_starts.back());
    for (const DecodeItem& item : work.items) {
      for (int row = item.first_row; row < item.first_row + item.rows; ++row) {
        for (int token = 0; token < item.tokens; ++token) {
          parts.at(work.part_starts[row] + item.part)
              .push_back(
                  (token < item.settled ? before : cache_).at(SlotOf(&step.context.pages[item.first_page], token)));
        }
      }
    }
    drawn_.clear();
    for (size_t row = 0; row < step.rows.size(); ++row) {
      Tokens history;
      for (int part = work.part_starts[row]; part < work.part_starts[row + 1]; ++part) {
        history.insert(history.end(), parts[part].begin(), parts[part].end());
      }
      RC_ASSERT(std::ssize(history) == step.rows[row].position + 1);
      drawn_.push_back(Draw(history, step.rows[row].uniform));
    }
    return drawn_;
  }

  int64_t prefilled_prompts() const { return prefilled_prompts_; }

 private:
  void Prefill(const reins::Prefill& prefill) {
    for (size_t i = 0; i < prefill.batch.prompts.size(); ++i, ++prefilled_prompts_) {
      const Tokens& prompt = prefill.batch.prompts[i];
      RC_ASSERT(prefill.batch.ImagesOf(i).size() == ImagesIn(prompt));
      if (prefill.prompt_pages[i].empty()) continue;
      for (int t = 0; t + 1 < std::ssize(prompt); ++t) cache_.at(SlotOf(prefill.prompt_pages[i].data(), t)) = prompt[t];
    }
    for (size_t i = 0; i < prefill.batch.samples.size(); ++i) {
      const Sample& sample = prefill.batch.samples[i];
      for (int t = 0; t < std::ssize(sample.tokens); ++t) {
        cache_.at(SlotOf(prefill.sample_pages[i].data(), t)) =
            t == 0 ? prefill.batch.prompts[sample.prompt].back() : sample.tokens[t - 1];
      }
    }
  }

  DecodeWorkPlanner planner_;
  Tokens cache_;
  Tokens drawn_;
  int64_t prefilled_prompts_ = 0;
};

struct Outcome {
  int64_t preemptions = 0;
  int64_t prefilled_prompts = 0;
};

// Checks that every response is what it would be if it were generated alone, and that no page is lost.
Outcome GenerateTogether(const std::vector<GroupRequest>& requests, int64_t rows, int64_t pages) {
  Scheduler scheduler(rows, pages, StopAtZero);
  FakeDevice device(rows, pages);
  for (const GroupRequest& request : requests) scheduler.Submit(request, 0);

  size_t finished = 0;
  const std::vector<float> log_probs(rows);
  Tokens in_flight;
  while (!scheduler.Idle()) {
    const DecodeStep step = scheduler.Plan();
    RC_ASSERT(std::ssize(step.rows) <= rows);
    const Tokens last = std::exchange(in_flight, step.rows.empty() ? Tokens{} : device.Run(step));
    if (last.empty()) continue;
    for (const GeneratedGroup& group : scheduler.Record(last.data(), log_probs.data())) {
      ++finished;
      const GroupRequest& request = requests.at(group.id);
      RC_ASSERT(std::ssize(group.responses) == request.responses);
      for (int i = 0; i < request.responses; ++i) {
        const Response& response = group.responses[i];
        RC_ASSERT(response.tokens == GenerateAlone(request, i));
        RC_ASSERT((response.stop_reason == StopReason::kStopToken) == (response.tokens.back() == 0));
      }
    }
  }
  RC_ASSERT(finished == requests.size() && scheduler.free_pages() == pages);
  return {scheduler.preemptions(), device.prefilled_prompts()};
}

GroupRequest Request(uint64_t id, int prompt_tokens, int responses, int max_new_tokens) {
  GroupRequest request{.id = id, .responses = responses, .max_new_tokens = max_new_tokens, .key = id + 17};
  for (int t = 0; t < prompt_tokens; ++t) request.prompt.push_back(static_cast<TokenId>(SubKey(id, t) % kTokenValues));
  request.images.resize(ImagesIn(request.prompt));
  return request;
}

// What the environment does, and the caller. Each draw is from 0 to below its argument.
struct Surroundings {
  std::function<int(int)> draw;
  std::vector<int> observation_lengths;
  int turns = 3;
  int sequence_limit = 0;
  bool forgets = false;
};

// Checks that each turn is what its whole history gives, however late it is answered, and that no page is lost.
Outcome Converse(std::vector<GroupRequest> requests, int64_t rows, int64_t pages, const Surroundings& world) {
  Scheduler scheduler(rows, pages, StopAtZero);
  FakeDevice device(rows, pages);
  std::map<std::pair<uint64_t, int32_t>, std::pair<GroupRequest, int>> open;  // With the turns so far.
  for (GroupRequest& request : requests) {
    request.converses = true;
    for (int i = 0; i < request.responses; ++i) open[{request.id, request.first_response + i}] = {request, 0};
    scheduler.Submit(request, 0);
  }
  std::vector<NextTurn> unanswered;
  const auto hear = [&](const GeneratedGroup& turn) {
    auto& [request, turns] = open.at({turn.id, turn.first_response});
    const Tokens& written = turn.responses.at(0).tokens;
    RC_ASSERT(written == GenerateAlone(request, turn.first_response));
    request.history.insert(request.history.end(), written.begin(), written.end());
    NextTurn& next = unanswered.emplace_back(NextTurn{turn.id, turn.first_response});
    RC_ASSERT(scheduler.LengthBefore(next) == std::ssize(request.prompt) + std::ssize(request.history));
    const int length = world.observation_lengths.at(world.draw(static_cast<int>(world.observation_lengths.size())));
    const auto room = static_cast<int>(world.sequence_limit - scheduler.LengthBefore(next) - length);
    if (++turns == world.turns || room <= 0) return;
    for (int t = 0; t < length; ++t) next.observation.push_back(1 + world.draw(kTokenValues - 1));
    request.history.insert(request.history.end(), next.observation.begin(), next.observation.end());
    next.max_new_tokens = request.max_new_tokens = std::min(room, 1 + world.draw(70));
  };

  const std::vector<float> log_probs(rows);
  Tokens in_flight;
  for (int64_t steps = 0; !scheduler.Idle() || !unanswered.empty(); ++steps) {
    RC_ASSERT(steps < 100'000);
    while (!unanswered.empty() && (scheduler.Idle() || world.draw(8) == 0)) {
      std::swap(unanswered[world.draw(static_cast<int>(unanswered.size()))], unanswered.back());
      if (unanswered.back().Ends()) open.erase({unanswered.back().id, unanswered.back().response});
      scheduler.Continue(std::move(unanswered.back()));
      unanswered.pop_back();
    }
    if (world.forgets && world.draw(50) == 0) scheduler.ForgetCache();
    const DecodeStep step = scheduler.Plan();
    RC_ASSERT(std::ssize(step.rows) <= rows);
    const Tokens last = std::exchange(in_flight, step.rows.empty() ? Tokens{} : device.Run(step));
    if (!last.empty()) std::ranges::for_each(scheduler.Record(last.data(), log_probs.data()), hear);
  }
  RC_ASSERT(open.empty() && scheduler.free_pages() == pages);
  return {scheduler.preemptions(), device.prefilled_prompts()};
}

std::function<int(int)> DrawsFrom(uint64_t key) {
  return [key](int bound) mutable { return static_cast<int>((key = SubKey(key, 0)) % bound); };
}

TEST(Scheduler, ConversationsDoNotDependOnWhenTheyAreAnsweredOrOnLosingTheirPages) {
  int64_t preemptions = 0;
  EXPECT_TRUE(rc::check([&] {
    const auto between = [](int low, int high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); };
    std::vector<GroupRequest> requests;
    for (int id = 0, count = between(1, 3); id < count; ++id) {
      requests.push_back(Request(id, *rc::gen::element(1, 2, 64, 65, 66), between(1, 3), *rc::gen::element(1, 63, 64)));
      requests.back().urgent = between(0, 1) == 0;
      if (between(0, 3) > 0) continue;
      requests.back().first_response = 5;  // As when another generator is lost.
      requests.back().history.assign(between(1, 70), 7);
    }
    // Five pages hold any one conversation, with none to spare.
    const Surroundings world{DrawsFrom(between(0, 1 << 30)), {0, 1, 5, 62, 130}, 4, 256, between(0, 3) == 0};
    preemptions += Converse(requests, between(1, 12), between(5, 12), world).preemptions;
  }));
  EXPECT_GT(preemptions, 0);
}

TEST(Scheduler, AConversationKeepsItsCacheWhileThereArePagesEnough) {
  const Outcome outcome = Converse({Request(0, 200, 4, 30), Request(1, 70, 4, 30)}, 32, 80,
                                   {DrawsFrom(1), {0, 1, 20, 30}, /*turns=*/5, /*sequence_limit=*/1000});
  EXPECT_EQ(outcome.prefilled_prompts, 2);
  EXPECT_EQ(outcome.preemptions, 0);
}

TEST(Scheduler, ResponsesDoNotDependOnBatchingOrPreemption) {
  int64_t preemptions = 0;
  EXPECT_TRUE(rc::check([&] {
    const auto between = [](int low, int high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); };
    std::vector<GroupRequest> requests;
    for (int id = 0, count = between(1, 3); id < count; ++id) {
      requests.push_back(Request(id, *rc::gen::element(1, 2, 64, 65, 66, 200), between(1, 4),
                                 *rc::gen::element(1, 2, 63, 64, 65, 200)));
      requests.back().urgent = between(0, 1) == 0;
    }
    preemptions += GenerateTogether(requests, between(1, 12), between(8, 14)).preemptions;
  }));
  EXPECT_GT(preemptions, 0);
}

TEST(Scheduler, UrgentRequestsStartBeforeAllThatWaitAndOtherwiseTheOldest) {
  Scheduler scheduler(/*max_rows=*/1, /*pages=*/8, StopAtZero);
  const auto submit = [&](uint64_t id, bool urgent) {
    GroupRequest request = Request(id, 5, 1, /*max_new_tokens=*/3);
    request.urgent = urgent;
    scheduler.Submit(request, 0);
  };
  std::vector<uint64_t> finished;
  const auto run_until_finished = [&](size_t count) {
    const TokenId token = 1;
    const float log_prob = 0;
    while (finished.size() < count) {
      ASSERT_EQ(scheduler.Plan().rows.size(), 1);
      for (const GeneratedGroup& group : scheduler.Record(&token, &log_prob)) finished.push_back(group.id);
    }
  };
  for (uint64_t id = 0; id < 4; ++id) submit(id, /*urgent=*/id == 2);
  run_until_finished(2);
  for (uint64_t id = 4; id < 7; ++id) submit(id, /*urgent=*/id != 5);
  run_until_finished(7);
  EXPECT_EQ(finished, (std::vector<uint64_t>{2, 0, 4, 6, 1, 3, 5}));
  EXPECT_TRUE(scheduler.Idle());
}

TEST(Scheduler, AGroupRunsItsPromptOnceAndSharesItsPages) {
  // Unshared, the prompts alone would take 80 pages.
  const Outcome outcome = GenerateTogether({Request(0, 641, 8, 30)}, 8, 26);
  EXPECT_EQ(outcome.prefilled_prompts, 1);
  EXPECT_EQ(outcome.preemptions, 0);
}

}  // namespace
}  // namespace reins
