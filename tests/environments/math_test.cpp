#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "environments/environment.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Optional;

struct Case {
  std::string reply;
  std::string truth;
  bool correct;
};

Feedback Grade(const std::string& reply, const std::string& truth, MathVerifier verifier = {}) {
  const Conversation conversation{{{"user", "Is it \\boxed{99}?"}, {"assistant", reply}}, {.ground_truth = truth}};
  return MakeEnvironment({.math_verifier = verifier})->Step({&conversation, 1}).at(0);
}

void Expect(const std::vector<Case>& cases, MathVerifier verifier = {}) {
  for (const Case& test : cases) {
    EXPECT_EQ(Grade(test.reply, test.truth, verifier).reward, test.correct ? 1 : 0)
        << test.reply.substr(0, 100) << " against " << test.truth;
  }
}

TEST(MathEnvironment, EndsAfterOneTurnAndReadsOnlyTheAssistant) {
  const Feedback right = Grade("It is \\boxed{4}.", "4");
  EXPECT_TRUE(right.terminated);
  EXPECT_EQ(right.observation.content, "Environment: correct");
  EXPECT_EQ(right.extracted_answer, "4");
  const Feedback silent = Grade("", "99");
  EXPECT_EQ(silent.observation.content, "Environment: incorrect");
  EXPECT_EQ(silent.extracted_answer, std::nullopt);
}

TEST(MathEnvironment, HugeOrUndefinedArithmeticIsWrong) {
  Expect({{"\\boxed{9^{9^{9^{9}}}}", "7", false},
          {"\\boxed{7}", "7", true},
          {"So 9^9^9^9", "9", false},
          {"\\boxed{999999!}", "7", false},
          {"\\boxed{1e999999999}", "7", false},
          {"\\boxed{\\frac{0}{0}}", "0", false},
          {"\\boxed{\\sqrt{-4}}", "2", false},
          {"\\boxed{2^{100} - 2^{100} + 7}", "7", true},
          {"\\boxed{123456789012345678901234567891}", "123456789012345678901234567890", false}});
}

TEST(MathEnvironment, BoxesAndCommas) {
  Expect({{"\\boxed{125} is what we get, and so \\boxed{125}", "125", true},
          {"\\boxed{125} is what we get, and so \\boxed{125}", "125125", false},
          {"\\boxed{007}", "7", true},
          {"\\boxed{1,000}", "1000", true},
          {"\\boxed{1} or \\boxed{2}", "2", false},
          {"\\boxed{1} or \\boxed{2}", "1", false},
          {"\\boxed{0.5} or \\boxed{\\frac12}", "1/2", true},
          {"The final answer is **18**, not 91.", "18", true},
          {"So $x = 1,000$.", "1000", true},
          {"\\boxed{x = 1, x = 2}", "2", false},
          {"Put it in \\boxed{}: 5", "5", true}});
}

TEST(MathEnvironment, PercentsAndUnits) {
  Expect({{"\\boxed{35 percent}", "35\\%", true},
          {"\\boxed{35}", "35\\%", true},
          {"\\boxed{35\\%}", "0.35", true},
          {"\\boxed{35\\%}", "3.5", false},
          {"\\boxed{12\\text{ cm}}", "12", true},
          {"\\boxed{18 dollars}", "18", true},
          {"\\boxed{12x}", "12", false},
          {"\\boxed{12 pi}", "12", false},
          {"\\boxed{12 million}", "12", false},
          {"\\boxed{12 or more}", "12", false}});
}

TEST(MathEnvironment, ABareFractionIsATruth) {
  Expect({{"\\boxed{\\frac{3}{4}}", "\\dfrac{3}{4}", true},
          {"\\boxed{6/8}", "\\dfrac{3}{4}", true},
          {"\\boxed{0.75}", "\\dfrac{3}{4}", true},
          {"\\boxed{0.7}", "\\dfrac{3}{4}", false},
          {"\\boxed{0}", "0.0000001", false}});
}

TEST(MathEnvironment, AnswerTagsOutrankTheReasoning) {
  Expect({{"<think>The answer is 3 or so</think>\n<answer>18</answer>", "18", true},
          {"<think>\\boxed{3}</think><answer>\nShe makes $18.\n</answer>", "18", true},
          {"<answer>17</answer> 18", "18", false},
          {"<answer>(3, 4)</answer>", "(3,4)", true}});
}

TEST(MathEnvironment, OtherTruthsAreComparedAsTextAndReported) {
  Expect({{"\\boxed{(3,\\dfrac\\pi2)}", "\\left( 3, \\dfrac\\pi{2} \\right)", true},
          {"\\boxed{evelyn}", "\\text{Evelyn}", true},
          {"\\boxed{1}", "2x + z = 1", false},
          {"\\boxed{ \\, }", "", false}});
  const std::vector<std::string> truths = {"1,000", "x^2", "\\frac12", "\\sqrt{2}"};
  EXPECT_THAT(MakeEnvironment({})->ReviewTruths(truths), Optional(AllOf(HasSubstr("2 of 4"), HasSubstr("'x^2'"))));
  EXPECT_EQ(MakeEnvironment({})->ReviewTruths(std::span(truths).first(1)), std::nullopt);
}

TEST(MathEnvironment, LastNumberIgnoresFormat) {
  Expect({{"7-3", "3", true},
          {"7 -3", "3", true},
          {"7-3", "4", false},
          {"3 - 7 = -4", "-4", true},
          {"3 - 7 = -4", "4", false},
          {"It is −4", "-4", true},
          {"A loss of -$4.50", "-4.5", true},
          {"It is 12.", "12", true},
          {"It is 12.0", "12", true},
          {"It is 12.5", "12", false},
          {"Well...5", "5", true},
          {"About .5", "0.5", true},
          {"It is 1,000, I think", "1000", true},
          {"1,2,3", "3", true},
          {"The answer is \\boxed{5}, not 6", "5", false},
          {"No idea", "0", false}},
         MathVerifier::kLastNumber);
}

TEST(MathEnvironment, ARepetitiveMegabyteDoesNotHideTheAnswerAfterIt) {
  for (const char* piece : {"\\boxed{", "\\[", "\\(", "$", "{", "(", "1 ", "9^", "1,", "answer = ", "\\frac{", "-"}) {
    std::string reply;
    while (reply.size() < (1U << 20U)) reply += piece;
    Expect({{reply + "\nAfter all that the final answer is 42", "42", true}});
  }
}

TEST(MathEnvironment, FractionsMatchExactlyWhenEqual) {
  EXPECT_TRUE(rc::check([] {
    const auto draw = [](int low) { return *rc::gen::resize(100, rc::gen::inRange(low, 7)); };
    const std::array n = {draw(-6), draw(1), draw(-6), draw(1)};
    const std::string reply = "\\boxed{\\frac{" + std::to_string(n[0]) + "}{" + std::to_string(n[1]) + "}}";
    const bool correct = Grade(reply, std::to_string(n[2]) + "/" + std::to_string(n[3])).reward == 1;
    RC_ASSERT(correct == (n[0] * n[3] == n[2] * n[1]));
  }));
}

TEST(MathEnvironment, NothingBeforeAFinalBoxChangesTheGrade) {
  const std::vector<std::string> pieces = {"\\boxed{", "}", "{", "$", "\\[", "\\]", "\\frac", "1", ".", ",",      "-",
                                           " ",        "^", "(", ")", "=",   "\n",  "\xFF",   "e", "!", "answer", "%"};
  EXPECT_TRUE(rc::check([&] {
    std::string noise;
    for (const auto& piece : *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces))) noise += piece;
    Grade(noise, noise);
    RC_ASSERT(Grade(noise + std::string(80, '\n') + "So \\boxed{42}", "42").reward == 1);
  }));
}

TEST(DapoChecker, ReadsTheLastAnswerLineNearTheEnd) {
  std::string accents;
  for (int i = 0; i < 290; ++i) accents += "é";
  Expect({{"Answer: 3\nNo, wait.\nANSWER :\n\n 4\nDone", "4", true},
          {"Answer: 4\nAnswer: 3", "4", false},
          {"The answer is \\boxed{4}", "4", false},
          {"Answer: 4\n" + accents, "4", true},
          {"Answer: 4\n" + accents + ".", "4", false},
          {"", "", false}},
         MathVerifier::kDapoMathVerify);
  EXPECT_EQ(Grade("Answer: $x = 1,000$", "5", MathVerifier::kDapoMathVerify).extracted_answer, "1000");
  EXPECT_EQ(Grade("Answer:", "5", MathVerifier::kDapoMathVerify).extracted_answer, std::nullopt);
}

TEST(DapoChecker, NormalizesBothSidesAndComputesNothing) {
  Expect({{"Answer: it is $\\boxed{\\frac12}$.", "\\frac{1}{2}", true},
          {"Answer: \\textbf{12} square feet", "12", true},
          {"Answer: 90", "90^\\circ", true},
          {"Answer: a \\sqrt2", "y = \\sqrt{2}", true},
          {"Answer: 1, 2", "1 \\text{ and } 2", true},
          {"Answer: 0.5", "\\frac{1}{2}", false},
          {"Answer: 4.", "4", false}},
         MathVerifier::kDapoMathVerify);
}

TEST(DapoChecker, AcceptsAnyShortLineAgainstItself) {
  EXPECT_TRUE(rc::check([] {
    const auto pieces = *rc::gen::container<std::vector<std::string>>(
        *rc::gen::inRange(0, 20), rc::gen::element<std::string>("\\boxed{", "\\text{", "}", "{", "$", "\\frac", "sqrt",
                                                                "=", ",", "7", "é", "cm"));
    std::string answer = "1";
    for (const std::string& piece : pieces) answer += piece;
    RC_ASSERT(Grade("Answer: " + answer, answer, MathVerifier::kDapoMathVerify).reward == 1);
  }));
}

TEST(MultiRewardEnvironment, ScoresCorrectnessFormatAndIntegerApart) {
  const std::map<std::string, std::vector<float>> cases{
      {"<think>a\nb</think>\n<answer> 42\n</answer>", {1, 1, 1}},
      {"<think></think>\n<answer>41</answer>\n", {0, 1, 1}},
      {"<think></think>\n<answer>42.0</answer>", {0, 1, 0}},
      {"<think></think><answer>42</answer>", {1, 0, 1}},
      {"<think></think>\n<answer>1</answer><answer>42</answer>", {1, 0, 1}},
      {"<think></think>\n<answer>-42</answer> Done", {0, 0, 0}},
      {"<think></answer></think>\n", {0, 0, 0}},
      {"42", {1, 0, 1}},
      {"", {0, 0, 0}},
  };
  for (const auto& [reply, parts] : cases) {
    const Conversation conversation{{{"assistant", reply}}, {.ground_truth = "42"}};
    const Feedback feedback = MakeEnvironment({.kind = EnvironmentKind::kMathMultiReward})->Step({&conversation, 1})[0];
    const std::map<std::string, float> expected{
        {"reward/correctness", parts[0]}, {"reward/format", parts[1]}, {"reward/integer", parts[2]}};
    EXPECT_EQ(feedback.reward_parts, expected) << reply;
    EXPECT_EQ(feedback.reward, parts[0] + parts[1] + parts[2]) << reply;
  }
}

}  // namespace
}  // namespace reins
