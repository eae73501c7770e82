#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "environments/math/judges.h"
#include "spec/config/env_config.h"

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

Feedback Grade(const Judge& judge, const std::string& reply, const std::string& truth) {
  return judge.Grade({.messages = {{"user", "Is it \\boxed{99}?"}, {"assistant", reply}},
                      .prompt_messages = 1,
                      .ground_truth = truth});
}

Feedback Grade(const std::string& reply, const std::string& truth, MathVerifier verifier = {}) {
  return Grade(*MakeMathJudge(verifier), reply, truth);
}

std::string Repeat(const std::string& piece, size_t count) {
  std::string text;
  while (count-- > 0) text += piece;
  return text;
}

void Expect(const std::vector<Case>& cases, MathVerifier verifier = {}) {
  for (const Case& test : cases) {
    EXPECT_EQ(Grade(test.reply, test.truth, verifier).reward, test.correct ? 1 : 0)
        << test.reply.substr(0, 100) << " against " << test.truth;
  }
}

struct Forms {
  std::string truth;
  std::vector<std::string> right;
  std::vector<std::string> wrong;
};

void ExpectBoxed(const std::vector<Forms>& all) {
  for (const Forms& forms : all) {
    for (const std::string& form : forms.right) Expect({{"\\boxed{" + form + "}", forms.truth, true}});
    for (const std::string& form : forms.wrong) Expect({{"\\boxed{" + form + "}", forms.truth, false}});
  }
}

TEST(MathEnvironment, EndsAfterOneTurnAndReadsOnlyTheAssistant) {
  const Feedback right = Grade("It is \\boxed{4}.", "4");
  EXPECT_TRUE(right.terminated);
  EXPECT_EQ(right.observation.messages.at(0).content, "Environment: correct");
  EXPECT_EQ(right.extracted_answer, "4");
  const Feedback silent = Grade("", "99");
  EXPECT_EQ(silent.observation.messages.at(0).content, "Environment: incorrect");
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

TEST(MathEnvironment, UnreadableTruthsAreComparedAsTextAndReported) {
  Expect({{"\\boxed{(3,\\dfrac\\pi2)}", "\\left( 3, \\dfrac\\pi{2} \\right)", true},
          {"\\boxed{evelyn}", "\\text{Evelyn}", true},
          {"\\boxed{1}", "2x + z = 1", false},
          {"\\boxed{\\{x \\mid x>1\\}}", "\\left\\{ x \\mid x > 1 \\right\\}", true},
          {"\\boxed{\\{x \\mid x>2\\}}", "\\{x \\mid x > 1\\}", false},
          {"\\boxed{ \\, }", "", false}});
  const std::vector<std::string> truths = {"1,000", "x^", "\\sqrt{x}", "0.\\overline{3}"};
  EXPECT_THAT(MakeMathJudge({})->ReviewTruths(truths), Optional(AllOf(HasSubstr("2 of 4"), HasSubstr("'x^'"))));
  EXPECT_EQ(MakeMathJudge({})->ReviewTruths(std::span(truths).first(1)), std::nullopt);
}

TEST(MathEnvironment, NumbersAreComparedByValue) {
  ExpectBoxed({
      {"\\frac{1+\\sqrt5}{2}", {"\\frac{2}{\\sqrt{5}-1}", "2\\cos\\frac{\\pi}{5}", "1.618034"}, {"1.618", "-1.618034"}},
      {"6",
       {"2(3)", "3!", "\\binom42", "\\log_2 64", "\\lceil 2e \\rceil", "\\gcd(12, 18)", "6.", "|-6|"},
       {"6.0000001"}},
      {"-2", {"\\sqrt[3]{-8}", "2i^2", "-\\sqrt[4]{16}", "\\max(-2, -3)"}, {"\\sqrt{-4}"}},
      {"\\frac52", {"2\\frac{1}{2}", "5:2", "{5 \\over 2}", "2.5e0", "\\mathbf{2.5}"}, {"2\\cdot\\frac12"}},
      {"2^{2024}-1", {"4^{1012}-1"}, {"2^{2024}"}},
      {"2024", {"\\frac{2024!}{2023!}", "2\\,024"}, {"2, 24"}},
      {"3+4i", {"(2+i)^2", "4\\mathrm{i}+3"}, {"3-4i", "3", "5"}},
      {"0", {"\\sin\\pi", "\\sqrt2\\sqrt3-\\sqrt6"}, {"10^{-30}\\pi", "e^{-1000000}", "\\frac{1}{9^{9^9}}"}},
      {"\\infty", {"+\\infty"}, {"-\\infty", "\\frac10", "9^{9^9}"}},
  });
}

TEST(MathEnvironment, ANumberThatHasLostItsDigitsEqualsNothing) {
  for (const char* truth : {"0", "1", "7", "\\sqrt2", "x", "x = y", "(0, 1) \\cup (2, 3)"}) {
    ExpectBoxed({{truth, {}, {"10^{40}\\pi-10^{40}\\pi", "\\sin(10^{40}\\pi)", "\\tan\\frac\\pi2", "0 = \\frac00"}}});
  }
}

TEST(MathEnvironment, ExpressionsMustAgreeForAllValuesOfTheirVariables) {
  ExpectBoxed({
      {"x^2+2x+1", {"(x+1)^2", "1 + x(x + 2)"}, {"(x-1)^2", "(y+1)^2"}},
      {"\\frac{n(n+1)}{2}", {"\\binom{n+1}{2}"}, {"\\binom{n}{2}"}},
      {"n!", {"n(n-1)!"}, {"(n+1)!"}},
      {"(-1)^{n+1}", {"-(-1)^n"}, {"(-1)^n", "1"}},
      {"\\sin 2x", {"2\\sin x\\cos x"}, {"2\\sin x"}},
      {"|x|", {"\\sqrt{x^2}"}, {"x", "-x"}},
      {"\\lfloor n/2 \\rfloor", {"\\left\\lfloor \\frac n2 \\right\\rfloor"}, {"\\lceil n/2 \\rceil", "n/2"}},
      {"a_1 + f(x)", {"f(x) + a_{1}"}, {"a_2 + f(x)", "a_1 + f(y)", "a_1 + g(x)", "a_1 + fx"}},
      {"a + b + c", {"c+b+a"}, {"a + b"}},
      {"x^2 + 2t", {"2t + x^2"}, {"x^2 + 2"}},
      {"\\text{east}", {"East", "\\textbf{East}"}, {"seat", "\\text{west}"}},
      {"\\text{(B)}", {"B", "(B)", "\\textbf{B}"}, {"A", "A, B"}},
      {"\\sum_{k=1}^{n} k^3", {"\\sum_{k = 1}^n k^{3}"}, {"\\sum_{k=0}^{n} k^2", "3"}},
  });
}

TEST(MathEnvironment, SetsHaveNoOrderAndTuplesDo) {
  ExpectBoxed({
      {"3, 5, 7", {"7, 3 \\text{ and } 5", "\\{5, 7, 3\\}", "x = 3, 5, 7", "3, 3, 5, 7"}, {"3, 5", "3, 5, 7, 9", "3"}},
      {"(1, 2, 3)", {"1, 2, 3", "[1, 2, 3]", "(x, y, z) = (1, 2, 3)"}, {"(3, 2, 1)", "3, 2, 1", "(1, 2)"}},
      {"(1,2), (3,4)", {"(3,4), (1,2)", "1,2; 3,4"}, {"(2,1), (3,4)"}},
      {"\\frac{1\\pm\\sqrt5}{2}", {"\\frac{1-\\sqrt5}{2}, \\frac{1+\\sqrt5}{2}"}, {"\\frac{1+\\sqrt5}{2}"}},
      {"x = \\pm 2", {"-2, 2", "x = 2 \\text{ or } x = -2"}, {"2"}},
      {"\\emptyset", {"\\{\\}", "\\varnothing"}, {"0"}},
      {"50", {"\\{50\\}"}, {"0.5, 50\\%, 50"}},
  });
  Expect({{"\\boxed{1} and \\boxed{200}", "1200", false}, {"$2$ and $1$", "1, 2", true}});
}

TEST(MathEnvironment, IntervalsAreComparedAsSetsOfNumbers) {
  ExpectBoxed({
      {"[1, \\infty)", {"x \\in [1, +\\infty]"}, {"(1, \\infty)", "x \\ge 1", "1"}},
      {"(0,9) \\cup (9,36)", {"(0,36) \\setminus \\{9\\}", "(9,36) \\cup (0,9)"}, {"(0,36)", "(0,9] \\cup (9,36)"}},
      {"[0, \\sqrt2]", {"[0, 1) \\cup [1, 2^{1/2}]", "[-1, \\sqrt2] \\cap [0, 5)"}, {"[0, 1) \\cup (1, \\sqrt2]"}},
      {"\\mathbb{R}", {"(-\\infty, \\infty)"}, {"(0, \\infty)"}},
      {"1 < x \\le 2", {"(1, 2]", "2 \\geq x > 1"}, {"(1, 2)", "[1, 2]", "(0, 2]", "x \\le 2"}},
      {"x^2 > 4", {"(-\\infty, -2) \\cup (2, \\infty)"}, {"(2, \\infty)"}},
      {"x \\ne 2", {"\\mathbb{R} \\setminus \\{2\\}"}, {"\\mathbb{R}"}},
      {"0 < f(x) < 1", {"(0, 1)"}, {"(0, 2)"}},
  });
}

TEST(MathEnvironment, EquationsMatchIfTheirSolutionsDo) {
  ExpectBoxed({
      {"y = 2x + 3", {"2x - y + 3 = 0", "3 + 2x"}, {"y = 2x + 4", "z = 2x + 3", "y > 2x + 3"}},
      {"\\frac{x^2}{4} + y^2 = 1", {"x^2 + 4y^2 = 4"}, {"x^2 + y^2 = 4", "1"}},
      {"y = \\frac1x", {"xy = 1"}, {"xy = 2"}},
      {"x = 0", {"0"}, {"xy = 0", "x = x"}},
      {"x < 3", {"3 > x", "2x < 6"}, {"x > 3", "-x < -3", "x \\le 3"}},
      {"x = 1, y = 2", {"y = 2, x = 1", "(1, 2)"}, {"x = 2, y = 1"}},
      {"\\sqrt2", {"x = \\frac{2}{\\sqrt2} \\approx 1.41"}, {"x \\approx 1.41"}},
  });
}

TEST(MathEnvironment, MatricesMatchEntryByEntry) {
  const auto matrix = [](const std::string& rows) { return "\\begin{pmatrix}" + rows + "\\end{pmatrix}"; };
  ExpectBoxed({
      {matrix("1&2\\\\3&4"),
       {"\\begin{bmatrix} 1 & 4/2 \\\\ 3 & 2^2 \\\\ \\end{bmatrix}", "\\frac12" + matrix("2&4\\\\6&8"),
        matrix("0&1\\\\1&0") + matrix("3&4\\\\1&2"), matrix("1&3\\\\2&4") + "^T"},
       {matrix("1&3\\\\2&4"), matrix("1&2&3&4"), matrix("1&2\\\\3"), "(1,2,3,4)", "1"}},
      {matrix("1&2&3\\\\4&5&6"), {matrix("1&4\\\\2&5\\\\3&6") + "^T"}, {matrix("1&2\\\\3&4\\\\5&6") + "^T"}},
  });
}

TEST(MathEnvironment, AnAnswerPastALimitIsWrongThoughItsValueIsRight) {
  const auto nested = [](size_t depth) { return Repeat("(", depth) + "7" + Repeat(")", depth); };
  const auto wasteful = [](size_t count) { return "7" + Repeat("+0(3^{20000})", count); };
  ExpectBoxed({{"7",
                {nested(40), "7" + Repeat("+0", 200), Repeat("0", 1900) + "7", wasteful(3), "7+0(2500!)"},
                {nested(900), "7" + Repeat("+0", 900), Repeat("0", 2100) + "7", "7" + Repeat("+0(2500!)", 100)}}});
}

TEST(MathEnvironment, AProductMatchesItsExpansionAndNoOther) {
  EXPECT_TRUE(rc::check([] {
    const auto draw = [] { return *rc::gen::resize(100, rc::gen::inRange(-9, 10)); };
    const auto text = [](int n) { return "(" + std::to_string(n) + ")"; };
    const int a = draw();
    const int b = draw();
    const int slip = *rc::gen::element(0, 1);
    const std::string x = *rc::gen::element<std::string>("{x}", "{\\sqrt{3}}", "{\\pi}", "{\\sin y}", "{2^n}", "{i}");
    const std::string product = "(" + x + "+" + text(a) + ")(" + x + "+" + text(b) + ")";
    const std::string sum = x + "^2+" + text(a + b) + x + "+" + text((a * b) + slip);
    RC_ASSERT((Grade("\\boxed{" + product + "}", sum).reward == 1) == (slip == 0));
  }));
}

TEST(MultipleChoice, TakesTheLetterAfterTheFirstCue) {
  Expect({{"**Answer:** $\\boxed{C}$", "C", true},
          {"answer : J\nAnswer: A", "J", true},
          {"Answer:\nC", "C", false},
          {"Answer: c", "C", false},
          {"The answer is C", "C", false}},
         MathVerifier::kEnglishMultichoice);
  Expect({{"答案：Ｂ", "B", true}, {"RÉPONSE : D", "D", true}, {"الإجابة: ج", "C", true}, {"Antwort: E", "E", false}},
         MathVerifier::kMultilingualMultichoice);
  const std::vector<std::string> truths = {"A", "12"};
  EXPECT_THAT(MakeMathJudge(MathVerifier::kEnglishMultichoice)->ReviewTruths(truths), Optional(HasSubstr("'12'")));
}

TEST(JaccardEnvironment, ScalesSharedWordsByTheRatioOfLengths) {
  const auto score = [](const char* reply, const char* truth) {
    return Grade(*MakeJaccardJudge(), reply, truth).reward;
  };
  EXPECT_EQ(score(" Return É\n", "return é"), 1);
  EXPECT_FLOAT_EQ(score("a b c", "b c d é"), (2.0F / 5) * (5.0F / 7));
  EXPECT_EQ(score("", "a"), 0);
}

TEST(MathEnvironment, ANumberIsTheSameInAFontOrAsProgramsPrintIt) {
  ExpectBoxed({{"73", {"073", "\\textbf{073}", "\\mathbf{073}", "\\textbf{(73)}"}, {"\\textbf{037}"}},
               {"0.00005", {"5e-05", "5.0e-5", "5E-5"}, {"5e-5"}},
               {"1e-05", {"0.00001", "1e-5", "10^{-5}"}, {"e - 5"}},
               {"2e-1", {"-1 + 2e"}, {"0.2"}}});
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
          {"So \\boxed{1{,}080}", "1080", true},
          {"So $\\$1,\\!080$", "1080", true},
          {"So $10\\,080\\,\\text{kg}$", "10080", true},
          {"So \\boxed{1{,}080}", "80", false},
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
    const Feedback feedback = Grade(*MakeMultiRewardJudge(), reply, "42");
    const std::map<std::string, float> expected{
        {"reward/correctness", parts[0]}, {"reward/format", parts[1]}, {"reward/integer", parts[2]}};
    EXPECT_EQ(feedback.reward_parts, expected) << reply;
    EXPECT_EQ(feedback.reward, parts[0] + parts[1] + parts[2]) << reply;
  }
}

}  // namespace
}  // namespace reins
