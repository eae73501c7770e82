#include "environments/vision/vision_judge.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "environments/math/characters.h"
#include "environments/math/scan.h"
#include "environments/math/verify.h"
#include "spec/config/env_config.h"

namespace reins {
namespace {

using math::kNowhere;
using Function = VisionEnvConfig::Function;

constexpr char kBoxed[] = "\\boxed{";

// From the first opening tag to the last closing one, so that several answers are one wrong one.
std::optional<std::string> Tagged(const std::string& reply, const std::string& tag) {
  const size_t opening = reply.find("<" + tag + ">");
  const size_t closing = reply.rfind("</" + tag + ">");
  if (closing == kNowhere || opening > closing) return std::nullopt;
  const size_t begin = opening + tag.size() + 2;
  return reply.substr(begin, closing - begin);
}

std::optional<std::string> LastBoxed(const std::string& reply) {
  const size_t opening = reply.rfind(kBoxed);
  if (opening == kNowhere) return std::nullopt;
  const size_t begin = opening + std::string_view(kBoxed).size();
  const size_t closing = math::ClosingBrace(reply, begin - 1);
  return closing == kNowhere ? std::nullopt : std::optional(reply.substr(begin, closing - begin));
}

// Of any script, in lower case.
std::u32string LettersAndDigits(std::string_view text) {
  std::u32string kept = ToLowerCase(ToCharacters(text));
  std::erase_if(kept, [](char32_t code) {
    return !math::IsOneOf(utf8proc_category_string(static_cast<utf8proc_int32_t>(code))[0], "LN");
  });
  return kept;
}

bool SameMath(const std::optional<std::string>& answer, const std::string& truth) {
  if (!answer) return false;
  return VerifyMath(answer->starts_with(kBoxed) ? *answer : absl::StrCat(kBoxed, *answer, "}"), truth).correct;
}

struct Box {
  double left, top, right, bottom;

  double Area() const { return std::max(0.0, right - left) * std::max(0.0, bottom - top); }
};

// Swapped corners are no box: the formula would pay more for one than for the right answer.
std::optional<Box> ReadBox(const std::string& text) {
  constexpr double kFarthest = 1e100;  // So that areas are finite.
  const std::vector<std::string> words =
      absl::StrSplit(absl::StrReplaceAll(text, {{"[", ""}, {"]", ""}}), absl::MaxSplits(',', 4));
  std::array<double, 4> edges{};
  if (words.size() != edges.size()) return std::nullopt;
  for (size_t i = 0; i < edges.size(); ++i) {
    if (!absl::SimpleAtod(words[i], &edges[i]) || !(std::abs(edges[i]) < kFarthest)) return std::nullopt;
  }
  const Box box{edges[0], edges[1], edges[2], edges[3]};
  return box.left <= box.right && box.top <= box.bottom ? std::optional(box) : std::nullopt;
}

double GeneralizedIou(const std::optional<Box>& a, const std::optional<Box>& b, double penalty_below) {
  if (!a || !b) return 0;
  constexpr double kLeastArea = 1e-3;
  using std::max;
  using std::min;
  const Box overlap{max(a->left, b->left), max(a->top, b->top), min(a->right, b->right), min(a->bottom, b->bottom)};
  const Box hull{min(a->left, b->left), min(a->top, b->top), max(a->right, b->right), max(a->bottom, b->bottom)};
  const double either = max(kLeastArea, a->Area() + b->Area() - overlap.Area());
  const double iou = overlap.Area() / either;
  return iou < penalty_below ? iou - (1 - (either / max(kLeastArea, hull.Area()))) : iou;
}

// Sets `answer`, if the function reads one.
double Score(const Function& function, const std::string& reply, const std::string& truth,
             std::optional<std::string>& answer) {
  const std::optional<std::string> found =
      function.name == VisionReward::kGeo3k ? LastBoxed(reply) : Tagged(reply, function.answer_tag);
  if (found && function.name != VisionReward::kFormat) answer = std::string(absl::StripAsciiWhitespace(*found));
  switch (function.name) {
    case VisionReward::kFormat:
      return (Tagged(reply, function.think_tag) ? 0.25 : 0) + (found ? 0.75 : 0);
    case VisionReward::kExactAlnum:
      return found && LettersAndDigits(*found) == LettersAndDigits(truth) ? 1 : 0;
    case VisionReward::kMathExpr:
      return found && SameMath(answer, truth) ? 1 : 0;
    case VisionReward::kGeo3k: {
      const bool box_follows_thought = reply.find('}', reply.find(kBoxed, reply.find("</think>"))) != kNowhere;
      return (SameMath(found, truth) ? 1 - function.format_score : 0) +
             (box_follows_thought ? function.format_score : 0);
    }
    case VisionReward::kBboxGiou:
      break;
  }
  return found ? GeneralizedIou(ReadBox(*found), ReadBox(truth), function.giou_penalty_thres) : 0;
}

class VisionJudge final : public Judge {
 public:
  explicit VisionJudge(const VisionEnvConfig& config) : functions_(config.reward_functions) {
    for (const Function& function : functions_) weights_ += function.weight;
    REINS_CHECK(weights_ > 0);
  }

  Feedback Grade(const Conversation& conversation) const override {
    const std::string reply = conversation.AssistantText();
    Feedback feedback;
    double sum = 0;
    for (const Function& function : functions_) {
      sum += function.weight * Score(function, reply, conversation.ground_truth, feedback.extracted_answer);
    }
    feedback.reward = static_cast<float>(sum / weights_);
    return feedback;
  }

  std::optional<std::string> ReviewTruths(std::span<const std::string> truths) const override {
    if (std::ranges::count(functions_, VisionReward::kBboxGiou, &Function::name) == 0) return std::nullopt;
    const auto other = std::ranges::find_if_not(truths, [](const std::string& truth) { return !!ReadBox(truth); });
    if (other == truths.end()) return std::nullopt;
    return absl::StrCat("The ground truth '", other->substr(0, 60),
                        "' is not a box [left, top, right, bottom], so bbox_giou gives 0 for any reply to it.");
  }

 private:
  std::vector<Function> functions_;
  double weights_ = 0;
};

}  // namespace

std::unique_ptr<const Judge> MakeVisionJudge(const VisionEnvConfig& config) {
  return std::make_unique<VisionJudge>(config);
}

}  // namespace reins
