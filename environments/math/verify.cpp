#include "environments/math/verify.h"

#include <absl/strings/str_join.h>

#include "environments/math/candidates.h"
#include "environments/math/truth.h"

namespace reins {

Verdict VerifyMath(std::string_view reply, std::string_view truth) {
  const Truth expected(truth);
  const std::vector<std::string> answers = ExtractAnswers(reply, expected.type());
  if (answers.empty()) return {};
  return {expected.Matches(answers), absl::StrJoin(answers, ", ")};
}

Verdict VerifyLastNumber(std::string_view reply, std::string_view truth) {
  const std::string number(FindLastNumber(reply));
  if (number.empty()) return {};
  return {Truth(truth).Matches({number}), number};
}

TruthKind ClassifyTruth(std::string_view truth) {
  return Truth(truth).type() == AnswerType::kNumber ? TruthKind::kNumber : TruthKind::kText;
}

}  // namespace reins
