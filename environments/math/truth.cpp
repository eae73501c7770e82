#include "environments/math/truth.h"

#include "environments/math/latex.h"

namespace reins {

Truth::Truth(std::string_view latex) : number_(ReadNumber(latex)) {
  if (number_ && !number_->face.valid()) number_.reset();
  if (!number_) text_ = NormalizeText(latex);
}

bool Truth::Matches(std::string_view answer) const {
  if (!number_) return !text_.empty() && NormalizeText(answer) == text_;
  const std::optional<Number> given = ReadResult(answer);
  return given && SameNumber(*number_, *given);
}

}  // namespace reins
