// The pool's decisions, its wire format and its settings. tests/integration/test_own_rewards.py has real programs.

#include "environments/external/external.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.h"
#include "environments/external/json_lines.h"
#include "environments/external/notices.h"
#include "environments/external/scheduler.h"
#include "spec/config/env_config.h"
#include "spec/config/recipe.h"
#include "spec/config/shell_words.h"

namespace reins::external {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

Conversation Saying(uint64_t id, std::string reply, int64_t turn = 0) {
  return {.id = id,
          .turn = turn,
          .messages = {{"user", "question " + std::to_string(id)}, {"assistant", std::move(reply)}},
          .prompt_messages = 1,
          .row = std::make_shared<const Json>(Json::object())};
}

// Processes in simulated time. A turn's reply says what it does to its process: "crash", "freeze", "hang" (only
// itself), "more" (asks for another turn) or anything else. Each takes up to a second.
class Simulation final : public Scheduler::Processes {
 public:
  explicit Simulation(Scheduler::Settings settings, uint32_t seed = 0)
      : settings_(settings), random_(seed), scheduler_(settings, *this, 0) {
    alive_[0];
  }

  void Add(uint64_t id, const std::string& reply, int64_t turn = 0) {
    outcomes.erase(id);
    scheduler_.Add(Saying(id, reply, turn), [this, id](Feedback feedback) {
      EXPECT_TRUE(outcomes.emplace(id, std::move(feedback)).second) << id << " was answered twice";
    });
  }

  void Run(Seconds until = Scheduler::kNever) {
    while (true) {
      const Seconds wake = scheduler_.Advance(now);
      const Seconds next = std::min(wake, events_.empty() ? Scheduler::kNever : events_.begin()->first);
      if (next >= until) return;
      now = next;
      if (next < wake) events_.extract(events_.begin()).mapped()();
    }
  }

  Scheduler& scheduler() { return scheduler_; }
  size_t alive() const { return alive_.size(); }

  Seconds now{0};
  bool starts_fail = false;
  int64_t started = 0;
  std::map<uint64_t, Feedback> outcomes;
  std::map<uint64_t, std::set<Scheduler::ProcessId>> visited;
  std::vector<uint64_t> abandoned;

 private:
  using Id = Scheduler::ProcessId;

  struct Process {
    bool frozen = false;
    int64_t busy = 0;
  };

  void Soon(Id id, const std::function<void()>& event, bool even_frozen = false) {
    events_.emplace(now + Seconds(std::uniform_real_distribution(0.01, 1.0)(random_)), [=, this] {
      if (alive_.contains(id) && (even_frozen || !alive_[id].frozen)) event();
    });
  }

  void End(Id id) {
    alive_.erase(id);
    scheduler_.Ended(id, "crashed");
  }

  Id Start() override {
    const Id id = ++started;
    alive_[id];
    EXPECT_LE(std::ssize(alive_), 2 * settings_.processes);
    Soon(id, [id, this] { starts_fail ? End(id) : scheduler_.Greeted(id); });
    return id;
  }

  void Send(Id id, int64_t turn_id, const Conversation& conversation) override {
    visited[conversation.id].insert(id);
    const std::string deed = conversation.messages.back().content;
    if (deed == "hang") return;
    EXPECT_LE(++alive_.at(id).busy, settings_.concurrency);
    Soon(id, [=, this] {
      if (deed == "crash") {
        End(id);
      } else if (deed == "freeze") {
        alive_[id].frozen = true;
      } else {
        --alive_[id].busy;
        scheduler_.Replied(id, turn_id, {.reward = 1, .terminated = deed != "more"});
      }
    });
  }

  void Abandon(Id /*id*/, uint64_t conversation) override { abandoned.push_back(conversation); }
  void Probe(Id id) override {
    Soon(id, [id, this] { scheduler_.Greeted(id); });
  }
  void Kill(Id id) override {
    Soon(id, [id, this] { End(id); }, /*even_frozen=*/true);
  }

  Scheduler::Settings settings_;
  std::mt19937 random_;
  std::map<Id, Process> alive_;
  std::multimap<Seconds, std::function<void()>> events_;
  Scheduler scheduler_;
};

TEST(Scheduler, FailsExactlyTheTurnsThatCrashFreezeOrHang) {
  for (uint32_t seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    const int64_t concurrency = std::array{1, 3, 64}[seed % 3];
    Simulation pool({.processes = 1 + static_cast<int64_t>(random() % 4), .concurrency = concurrency}, seed);
    std::vector<std::string> deeds(1 + (random() % 100));
    for (size_t i = 0; i < deeds.size(); ++i) {
      deeds[i] = random() % 10 > 0 ? "fine" : std::array{"crash", "freeze", "hang"}[random() % 3];
      pool.Add(i, deeds[i]);
      if (random() % 20 == 0) pool.Run(pool.now + Seconds(random() % 100));
    }
    pool.Run();
    ASSERT_EQ(pool.outcomes.size(), deeds.size()) << "seed " << seed;
    for (const auto& [id, feedback] : pool.outcomes) {
      ASSERT_EQ(feedback.failure.has_value(), deeds[id] != "fine") << "seed " << seed << ", turn " << id;
    }
  }
}

TEST(Scheduler, TakesAsLongAsTheSlowestTurnWhereThereIsRoom) {
  Simulation pool({.processes = 2, .concurrency = 256});
  for (uint64_t id = 0; id < 512; ++id) pool.Add(id, "fine");
  pool.Run();
  EXPECT_EQ(pool.outcomes.size(), 512);
  EXPECT_LT(pool.now, Seconds(2));  // A start and a turn.
}

TEST(Scheduler, StartsNoProcessThatItDoesNotNeed) {
  Simulation pool({.processes = 8});
  for (uint64_t id = 0; id < 3; ++id) pool.Add(id, "fine");
  pool.Run();
  EXPECT_EQ(pool.alive(), 3);
}

TEST(Scheduler, KeepsAConversationInItsProcess) {
  Simulation pool({.processes = 4, .stateful = true});
  for (int64_t turn = 0; turn < 3; ++turn) {
    for (uint64_t id = 0; id < 40; ++id) pool.Add(id, "more", turn);
    pool.Run();
  }
  for (const auto& [id, processes] : pool.visited) EXPECT_EQ(processes.size(), 1);
  pool.scheduler().Abandon(7);
  pool.scheduler().Abandon(7);
  EXPECT_THAT(pool.abandoned, ElementsAre(7));
}

TEST(Scheduler, MovesAConversationFromALostProcessUnlessThatHeldItsState) {
  for (const bool stateful : {false, true}) {
    Simulation pool({.stateful = stateful});
    pool.Add(0, "more");
    pool.Add(1, "crash");
    pool.Run();
    pool.Add(0, "fine", 1);
    pool.Run();
    EXPECT_EQ(pool.outcomes.at(0).failure.has_value(), stateful);
  }
}

TEST(Scheduler, LetsAProcessWithAHungTurnFinishItsOtherConversations) {
  Simulation pool({.concurrency = 8, .stateful = true});
  pool.Add(0, "more");
  pool.Add(1, "hang");
  pool.Run(Seconds(70));
  EXPECT_THAT(pool.outcomes.at(1).failure.value(), HasSubstr("timeout_seconds, 60"));
  pool.Add(0, "fine", 1);
  pool.Run();
  EXPECT_EQ(pool.outcomes.at(0).reward, 1);
  EXPECT_EQ(pool.alive(), 0);
}

TEST(Scheduler, GivesUpSoonOnAProgramThatNeverAnswers) {
  Simulation pool({.processes = 8});
  for (uint64_t id = 0; id < 5000; ++id) pool.Add(id, "hang");
  pool.Run();
  EXPECT_EQ(pool.outcomes.size(), 5000);
  EXPECT_LT(pool.now, Seconds(6 * 60));
  pool.Add(0, "fine");
  pool.Run();
  EXPECT_EQ(pool.outcomes.at(0).reward, 1);
}

TEST(Scheduler, FailsWhatWaitsWhileNoProcessStartsAndThenRecovers) {
  Simulation pool({.processes = 4});
  pool.starts_fail = true;
  pool.Add(0, "crash");
  pool.Run();
  EXPECT_TRUE(pool.outcomes.at(0).failure);
  EXPECT_EQ(pool.started, 3);
  pool.starts_fail = false;
  pool.Add(1, "fine");
  pool.Run();
  EXPECT_EQ(pool.outcomes.at(1).reward, 1);
}

TEST(JsonLines, ReadsEveryFieldOfAReply) {
  const Output output = ReadOutput(R"(thinking {x}...{"id": 7, "parts": {"a": 0.25, "reward/b": true}, "answer": 4,)"
                                   R"("observation": "42", "state": {"id": 1}, "stop_strings": ["."]})",
                                   false);
  EXPECT_EQ(output.id, 7);
  EXPECT_EQ(output.printed, "thinking {x}...");
  const Feedback& feedback = output.feedback;
  EXPECT_EQ(feedback.reward, 1.25);
  EXPECT_EQ(feedback.reward_parts, (std::map<std::string, float>{{"reward/a", 0.25}, {"reward/b", 1}}));
  EXPECT_FALSE(feedback.terminated);
  EXPECT_TRUE(feedback.observation.raw);
  EXPECT_EQ(feedback.observation.messages.at(0).content, "42");
  EXPECT_EQ(feedback.extracted_answer, "4");
  EXPECT_EQ(feedback.state->dump(), R"({"id":1})");
  EXPECT_THAT(feedback.stop_strings.value(), ElementsAre("."));
}

TEST(JsonLines, FailsTheTurnOfABadReplyAndSaysWhy) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("reward": NaN)", "NaN"},
      {R"("reward": -Infinity)", "infinity"},
      {R"("reward": null)", "reward is null"},
      {R"("reward": "1")", R"(reward is "1")"},
      {R"("reward": 1e30)", "a number from"},
      {R"("reward": 1e999)", "not valid JSON"},
      {R"("score": 1)", R"("score" is unknown)"},
      {R"("done": true)", "needs reward"},
      {R"("reward": 1, "done": 1)", "true or false"},
      {R"("parts": {"a b": 1})", "a part's name"},
      {R"("observation": "", "messages": [])", "both"},
      {R"("messages": [{"role": "assistant", "content": ""}])", "assistant"},
      {R"("observation": "", "stop_strings": [""])", "stop_strings"},
      {R"("state": )" + std::string(500, '[') + std::string(500, ']'), "nested"},
      {R"("error": "no\u001b[2J")", "no\\"},
  };
  for (const auto& [fields, cause] : cases) {
    const Output output = ReadOutput(R"({"id": 7, )" + fields + "}", false);
    EXPECT_EQ(output.id, 7) << fields;
    EXPECT_THAT(output.feedback.failure.value_or(""), HasSubstr(cause));
  }
}

TEST(JsonLines, TakesAPrintedRequestForAPrint) {
  const std::string request = TurnLine(7, 8, Saying(0, "cut \xE2\x82"), false);
  EXPECT_THAT(request, HasSubstr(R"("response":"cut \ufffd")"));
  for (const std::string& line : {request, "got " + request, request.substr(0, 40), std::string("{'id': 7}")}) {
    EXPECT_FALSE(ReadOutput(line, false).id) << line;
  }
}

TEST(Notices, ShowsTheFirstOfEachMinuteAndCountsTheRest) {
  std::vector<std::string> lines;
  Notices notices([&](const std::string& line) { lines.push_back(line); }, "env.x", "printed lines");
  for (int i = 0; i < 50; ++i) notices.Add(Seconds(i), "printed", "early");
  notices.Add(Seconds(60), "printed", "late");
  notices.Summarize();
  ASSERT_EQ(lines.size(), 22);
  EXPECT_EQ(lines[20], "env.x: 30 more printed lines not shown, 50 in all");
  EXPECT_EQ(lines[21], "env.x printed: late");
}

EnvConfig Entry(const std::string& yaml) {
  return ReadGradingConfig(config::Recipe::Parse("env: {x: " + yaml + "}", {}), std::nullopt).at(0);
}

std::unique_ptr<Environment> Start(const std::string& yaml) {
  return MakeEnvironment(Entry(yaml), [](const std::string& /*line*/) {});
}

TEST(ProcessPool, TakesTheProgramsDescriptionUnlessTheConfigHasItsOwn) {
  const std::string program = R"(command: [sh, -c, 'echo $0; cat >/dev/null',
      '{"protocol":1,"tools":[{"name":"f"}],"stop_strings":["a"],"token_ids":true,"multi_turn":false}'])";
  const auto own = Start("{" + program + "}");
  EXPECT_EQ(own->Tools(), R"([{"name":"f"}])");
  EXPECT_THAT(own->StopStrings(), ElementsAre("a"));
  EXPECT_TRUE(own->WantsTokens());
  EXPECT_FALSE(own->MayContinue());
  const auto overridden = Start("{tools: [], stop_strings: [b], " + program + "}");
  EXPECT_THAT(overridden->Tools(), IsEmpty());
  EXPECT_THAT(overridden->StopStrings(), ElementsAre("b"));
}

TEST(ProcessPool, RunsTheToolExample) {
  const auto tool = Start("{python: 'examples/lookup_tool.py:step'}");
  Conversation conversation = Saying(0, "<lookup>Ada</lookup>");
  conversation.row = std::make_shared<const Json>(Json::parse(R"({"table": {"Ada": "314"}})"));
  std::promise<Feedback> answer;
  tool->Step(conversation, [&](Feedback feedback) { answer.set_value(std::move(feedback)); });
  const Feedback feedback = answer.get_future().get();
  EXPECT_FALSE(feedback.terminated);
  EXPECT_FALSE(feedback.observation.raw);
  EXPECT_EQ(feedback.observation.messages.at(0).content, "314");
}

TEST(ProcessPool, ClosesWithTurnsUnansweredAndUnread) {
  auto pool = Start("{command: [sh, -c, 'head -1; exec sleep 1000']}");
  pool->Step(Saying(0, std::string(1 << 20, 'x')), [](const Feedback& /*feedback*/) { ADD_FAILURE(); });
  pool.reset();
}

TEST(OwnEnvironments, RefuseBadEntries) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"{command: 'a | b'}", "no shell runs it"},
      {"{command: 'A=1 b'}", "env_vars"},
      {"{command: []}", "name a program"},
      {"{comand: a}", "command"},
      {"{command: a, address: 'localhost:1'}", "set one of them to null"},
      {"{command: a, weights: [1]}", "belongs to an entry with python"},
      {"{python: reward}", "FILE.py:FUNCTION"},
      {"{python: [a.py, b.py], weights: [1]}", "one for each"},
      {"{address: 'http://localhost:1'}", "HOST:PORT"},
      {"{address: 'grader.invalid:1', tls: false, token: abcdefgh}", "unencrypted"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { Entry(entry.first); }, ThrowsMessage<InputError>(HasSubstr(entry.second))) << entry.first;
  }
}

TEST(OwnEnvironments, UseTlsExceptOnThisMachine) {
  const auto tls = [](const std::string& address) {
    return std::get<ServiceEnvConfig>(Entry("{address: '" + address + "'}").kind).tls;
  };
  for (const char* near : {"localhost:1", "127.0.0.2:1", "[::1]:1", "unix:/a"}) EXPECT_FALSE(tls(near)) << near;
  for (const char* far : {"grader.invalid:1", "127.0.0.1.invalid:1"}) EXPECT_TRUE(tls(far)) << far;
}

TEST(OwnEnvironments, MustBeUsedByTheDataAndNotWeighedUnderGdpo) {
  const auto load = [](const std::vector<std::string>& overrides) {
    return [=] { LoadJobConfig("configs/own-reward.yaml", overrides); };
  };
  EXPECT_NO_THROW(load({"++grpo.adv_estimator.name=gdpo"})());
  EXPECT_THAT(load({"data.default.env_name=math"}), ThrowsMessage<InputError>(HasSubstr("no data uses it")));
  EXPECT_THAT(load({"++grpo.adv_estimator.name=gdpo", "~env.brief.command", "++env.brief.python=a.py",
                    "++env.brief.weights=[2]"}),
              ThrowsMessage<InputError>(HasSubstr("reward_weights")));
}

TEST(ShellWords, SplitAsTheyWereJoined) {
  EXPECT_THAT(config::SplitShellWords(R"(a\ b "c\"d" 'e $f' '')"), ElementsAre("a b", "c\"d", "e $f", ""));
  constexpr std::string_view kLetters = "a '\"\\$|~#\n";
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::vector<std::string> words(random() % 4);
    for (std::string& word : words) {
      while (random() % 5 > 0) word += kLetters[random() % kLetters.size()];
    }
    ASSERT_EQ(config::SplitShellWords(config::JoinShellWords(words)), words);
  }
}

}  // namespace
}  // namespace reins::external
