#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <array>

#include "tests/workers/fake_engine.h"
#include "workers/engine_thread.h"
#include "workers/stop_rule.h"

namespace reins {
namespace {

using testing::FakeEngine;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// The last two are the halves of "é".
constexpr std::array<std::string_view, 8> kVocabulary{"a", "b", "ab", "bba", "", "aaaab", "\xC3", "\xA9"};

std::string_view Text(TokenId id) { return kVocabulary.at(id); }

// The length of the response if the model would write `draws`, and why it ends.
std::pair<size_t, StopReason> Generate(const StopRule& rule, const Tokens& draws, const GroupRequest& request = {},
                                       int index = 0) {
  Tokens tokens;
  for (const TokenId token : draws) {
    tokens.push_back(token);
    if (const std::optional<StopReason> reason = rule(request, index, tokens)) return {tokens.size(), *reason};
  }
  return {tokens.size(), StopReason::kLength};
}

TEST(StopRule, HonoursEveryStopTokenWithoutATokenizer) {
  const StopRule rule = MakeStopRule({2, 7}, {}, nullptr);
  EXPECT_EQ(Generate(rule, {5, 7, 9}), std::pair(size_t{2}, StopReason::kStopToken));
  EXPECT_EQ(Generate(rule, {2, 7}), std::pair(size_t{1}, StopReason::kStopToken));
  EXPECT_EQ(Generate(rule, {5, 9}), std::pair(size_t{2}, StopReason::kLength));
}

TEST(StopRule, FindsAStringWhoseCharacterIsSplitOverTokens) {
  EXPECT_EQ(Generate(MakeStopRule({}, {"bé"}, Text), {0, 2, 6, 4, 7, 0}),
            std::pair(size_t{5}, StopReason::kStopString));
}

TEST(StopRule, StopsWhereASearchOfTheWholeTextWould) {
  EXPECT_TRUE(rc::check([] {
    const auto draws = *rc::gen::container<Tokens>(rc::gen::resize(100, rc::gen::inRange(0, 6)));
    const auto word =
        rc::gen::resize(7, rc::gen::nonEmpty(rc::gen::container<std::string>(rc::gen::element('a', 'b'))));
    const std::vector<std::string> stops{*word + "bb", "aab" + *word};

    std::string text;
    size_t length = 0;
    while (length < draws.size() && text.find(stops[0]) == std::string::npos &&
           text.find(stops[1]) == std::string::npos) {
      text += Text(draws[length++]);
    }
    RC_ASSERT(Generate(MakeStopRule({}, stops, Text), draws).first == length);
  }));
}

TEST(StopRule, EndsASyntheticResponseAtItsLengthAlone) {
  const StopRule rule = MakeStopRule({0}, {"a"}, Text);
  const GroupRequest request{.synthetic_lengths = {1, 3}};
  EXPECT_EQ(Generate(rule, {0, 0, 0, 0}, request, 0).first, 1);
  EXPECT_EQ(Generate(rule, {0, 0, 0, 0}, request, 1).first, 3);
}

class EngineThreadTest : public ::testing::Test {
 protected:
  void Load() {
    thread_.Load({MakeStopRule({}, {}, nullptr)},
                 [](const StopRule& rule) { return std::make_unique<FakeEngine>(rule); });
  }

  void Submit(TokenId first_token, int groups = 1) {
    thread_.Submit(std::vector<GroupRequest>(groups, {.prompt = {first_token}}));
  }

  void AwaitIdle() {
    thread_.CallToTrain([](Engine& engine) { engine.Score(Role::kPolicy, {}); });
  }

  EngineThread thread_;
};

TEST_F(EngineThreadTest, LoadsOnceAndBeforeAnyCall) {
  EXPECT_THAT([&] { Submit(1); }, ThrowsMessage<Error>(HasSubstr("has not loaded")));
  Load();
  EXPECT_THAT([&] { Load(); }, ThrowsMessage<Error>(HasSubstr("already loaded")));
}

TEST_F(EngineThreadTest, FinishesGeneratingBeforeItScoresAndReportsTheFirstTokenOnce) {
  Load();
  for (const bool first : {true, false}) {
    Submit(1, 1000);
    AwaitIdle();
    const EngineThread::Generated generated = thread_.TakeGenerated(Seconds(0));
    EXPECT_EQ(generated.groups.size(), 1000);
    EXPECT_EQ(generated.first_token, first);
  }
}

TEST_F(EngineThreadTest, TakesRequestsWhileItGenerates) {
  Load();
  Submit(FakeEngine::kNeverFinish);
  Submit(5);
  std::vector<GeneratedGroup> groups;
  while (groups.empty()) groups = thread_.TakeGenerated(Seconds(1)).groups;
  EXPECT_EQ(groups.at(0).responses.at(0).tokens, Tokens{5});
}

TEST_F(EngineThreadTest, HoldsStillAfterARoundSoThatTheNextCallComesAtAKnownStep) {
  Load();
  thread_.Submit({{.prompt = {FakeEngine::kNeverFinish}}, {.prompt = {5}, .responses = 3}}, /*round=*/7);
  EngineThread::Headway last;
  while (last.round == 0) {
    for (const EngineThread::Headway& headway : thread_.TakeGenerated(Seconds(1)).headway) last = headway;
  }
  EXPECT_EQ(std::pair(last.round, last.ended_responses), (std::pair<int64_t, int64_t>(7, 3)));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  thread_.Call([](Engine& engine) { EXPECT_EQ(engine.Usage().decode_steps, EngineThread::kRoundSteps); });
}

TEST_F(EngineThreadTest, RepeatsAFailedDecodeStepToEveryCaller) {
  Load();
  Submit(FakeEngine::kThrow);
  EXPECT_THROW(AwaitIdle(), std::runtime_error);
  EXPECT_THROW(thread_.TakeGenerated(Seconds(0)), std::runtime_error);
  EXPECT_THROW(Submit(1), std::runtime_error);
}

}  // namespace
}  // namespace reins
