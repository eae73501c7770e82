#include "environments/math/verify.h"

#include <absl/strings/str_replace.h>

#include "environments/math/equivalence.h"
#include "environments/math/extraction.h"
#include "environments/math/latex.h"
#include "environments/math/prose.h"
#include "environments/math/scan.h"

namespace reins {
namespace {

using math::Answer;
using math::Extraction;
using math::kNowhere;

bool IsNumber(const Answer& answer) { return answer.expression && IsConstant(answer.expression->Result()); }

Extraction Whole(std::string_view text) {
  Answer answer = math::ReadAnswer(text);
  return {.foremost = answer.text, .readable = std::move(answer)};
}

// Tags may hold a bare answer, which needs no delimiters there, or a sentence to search.
Extraction ExtractTagged(std::string_view inside, const Answer& truth) {
  if (inside.find("\\boxed") == kNowhere) {
    Extraction whole = Whole(inside);
    const bool has_formula = inside.find('$') != kNowhere || inside.find("\\(") != kNowhere;
    if (IsNumber(whole.readable) || (!IsNumber(truth) && !has_formula)) return whole;
  }
  return math::ExtractAnswer(inside);
}

Extraction Extract(std::string_view reply, const Answer& truth) {
  constexpr std::string_view kOpening = "<answer>";
  const size_t closing = reply.find(kOpening) == kNowhere ? kNowhere : reply.rfind("</answer>");
  const size_t opening = closing == kNowhere ? kNowhere : reply.rfind(kOpening, closing);
  if (opening != kNowhere) {
    Extraction tagged = ExtractTagged(reply.substr(0, closing).substr(opening + kOpening.size()), truth);
    if (!tagged.foremost.empty()) return tagged;
  }
  return math::ExtractAnswer(reply);
}

MathVerdict Decide(Extraction given, const Answer& truth) {
  if (given.foremost.empty()) return {};
  if (given.foremost == truth.text) return {true, std::move(given.foremost)};
  if (!truth.expression) return {math::AsText(given.foremost) == math::AsText(truth.text), std::move(given.foremost)};
  if (!given.readable.expression) return {false, std::move(given.foremost)};
  return {IsEquivalent(*truth.expression, *given.readable.expression), std::move(given.readable.text)};
}

}  // namespace

MathVerdict VerifyMath(std::string_view reply, std::string_view truth) {
  const Answer expected = math::ReadAnswer(truth);
  return Decide(Extract(reply, expected), expected);
}

MathVerdict VerifyLastNumber(std::string_view reply, std::string_view truth) {
  const std::string plain = absl::StrReplaceAll(  // LaTeX's ways to separate thousands.
      {reply.data(), reply.size()}, {{"{,}", ","}, {",\\! ", ","}, {",\\!", ","}, {"\\,", ","}});
  return Decide(Whole(math::FindLastNumber(plain)), math::ReadAnswer(truth));
}

TruthKind ClassifyTruth(std::string_view truth) {
  const Answer answer = math::ReadAnswer(truth);
  if (!answer.expression) return TruthKind::kText;
  return IsNumber(answer) ? TruthKind::kNumber : TruthKind::kOtherMath;
}

}  // namespace reins
