#include "environments/math/judges.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "environments/math/choices.h"
#include "environments/math/dapo.h"
#include "environments/math/jaccard.h"
#include "environments/math/scan.h"
#include "environments/math/verify.h"
#include "spec/config/env_config.h"

namespace reins {
namespace {

using math::Trim;

Feedback Conclude(float reward, std::string remark, std::optional<std::string> answer) {
  return {.reward = reward,
          .observation = {.messages = {{.role = "environment", .content = "Environment: " + std::move(remark)}}},
          .extracted_answer = std::move(answer)};
}

Feedback Conclude(MathVerdict verdict) {
  return Conclude(verdict.correct ? 1 : 0, verdict.correct ? "correct" : "incorrect", std::move(verdict.answer));
}

MathVerdict CompareText(std::optional<std::string> answer, std::string_view truth) {
  return {.correct = answer == truth, .answer = std::move(answer)};
}

class MathJudge final : public Judge {
 public:
  explicit MathJudge(MathVerifier verifier) : verifier_(verifier) {}

  Feedback Grade(const Conversation& conversation) const override {
    return Conclude(Verify(conversation.AssistantText(), conversation.ground_truth));
  }

  std::optional<std::string> ReviewTruths(std::span<const std::string> truths) const override {
    const auto review = [&](const auto& is_poor, const char* fault, const char* effect) -> std::optional<std::string> {
      const auto first = std::ranges::find_if(truths, is_poor);
      if (first == truths.end()) return std::nullopt;
      return absl::StrCat(std::count_if(first, truths.end(), is_poor), " of ", truths.size(), " ground truths ", fault,
                          ", such as '", first->substr(0, 60), "'. ", effect);
    };
    switch (verifier_) {
      case MathVerifier::kHfMathVerify:
        return review([](const std::string& truth) { return ClassifyTruth(truth) == TruthKind::kText; },
                      "cannot be read as maths",
                      "They are compared as text, so a right answer written another way scores 0.");
      case MathVerifier::kLastNumber:
        return review([](const std::string& truth) { return ClassifyTruth(truth) != TruthKind::kNumber; },
                      "are not numbers", "With env.math.math_verify_impl: last_number, no reply can match them.");
      case MathVerifier::kEnglishMultichoice:
      case MathVerifier::kMultilingualMultichoice:
        return review([&](const std::string& truth) { return !Verify("Answer: " + truth, truth).correct; },
                      "are not letters of a choice", "With this env.math.verifier_type, no reply can match them.");
      case MathVerifier::kDapoMathVerify:
        break;  // It reads every truth as text.
    }
    return std::nullopt;
  }

 private:
  MathVerdict Verify(std::string_view reply, std::string_view truth) const {
    switch (verifier_) {
      case MathVerifier::kDapoMathVerify:
        return CompareText(FindDapoAnswer(reply), NormalizeDapoAnswer(truth));
      case MathVerifier::kEnglishMultichoice:
        return CompareText(FindEnglishChoice(reply), Trim(WithoutMarkup(truth)));
      case MathVerifier::kMultilingualMultichoice:
        return CompareText(FindMultilingualChoice(reply), Trim(WithoutMarkup(truth)));
      case MathVerifier::kLastNumber:
        return VerifyLastNumber(reply, truth);
      case MathVerifier::kHfMathVerify:
        break;
    }
    return VerifyMath(reply, truth);
  }

  MathVerifier verifier_;
};

class MultiRewardJudge final : public Judge {
 public:
  Feedback Grade(const Conversation& conversation) const override {
    const std::string reply = conversation.AssistantText();
    const std::string answer(TaggedAnswer(reply));
    Feedback feedback = Conclude(CompareText(answer, Trim(conversation.ground_truth)));
    feedback.reward_parts = {{kCorrectnessPart, feedback.reward},
                             {kIntegerPart, !answer.empty() && std::ranges::all_of(answer, absl::ascii_isdigit)},
                             {kFormatPart, ThinksThenAnswers(reply)}};
    feedback.reward = 0;
    for (const auto& [name, part] : feedback.reward_parts) feedback.reward += part;
    return feedback;
  }

 private:
  static constexpr std::string_view kOpening = "<answer>";
  static constexpr std::string_view kClosing = "</answer>";

  // Missing tags cost the format reward alone, so that each part measures one thing.
  static std::string_view TaggedAnswer(std::string_view reply) {
    const size_t opening = reply.rfind(kOpening);
    if (opening != std::string_view::npos) reply.remove_prefix(opening + kOpening.size());
    return Trim(reply.substr(0, reply.find(kClosing)));
  }

  static bool ThinksThenAnswers(std::string_view reply) {
    if (reply.ends_with('\n')) reply.remove_suffix(1);
    const size_t opening = reply.find(kOpening);
    return reply.starts_with("<think>") && reply.substr(0, opening).ends_with("</think>\n") &&
           opening != std::string_view::npos && opening == reply.rfind(kOpening) && reply.ends_with(kClosing) &&
           reply.find(kClosing) == reply.rfind(kClosing);
  }
};

class JaccardJudge final : public Judge {
 public:
  Feedback Grade(const Conversation& conversation) const override {
    const std::string reply = conversation.AssistantText();
    const double score = JaccardScore(reply, conversation.ground_truth);
    return Conclude(static_cast<float>(score),
                    absl::StrFormat("jaccard %s (score: %.2f)", score > 0.5 ? "aligned" : "misaligned", score),
                    std::string(Trim(reply)));
  }
};

}  // namespace

std::unique_ptr<const Judge> MakeMathJudge(MathVerifier verifier) { return std::make_unique<MathJudge>(verifier); }
std::unique_ptr<const Judge> MakeMultiRewardJudge() { return std::make_unique<MultiRewardJudge>(); }
std::unique_ptr<const Judge> MakeJaccardJudge() { return std::make_unique<JaccardJudge>(); }

}  // namespace reins
