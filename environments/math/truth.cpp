#include "environments/math/truth.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "environments/math/latex.h"

namespace reins {

Truth::Truth(std::string_view latex) : number_(ReadNumber(latex)) {
  if (number_ && !number_->face.valid()) number_.reset();
  if (!number_) text_ = NormalizeText(latex);
}

bool Truth::Matches(const std::vector<std::string>& answers) const {
  if (!number_) return !text_.empty() && NormalizeText(absl::StrJoin(answers, ",")) == text_;
  return !answers.empty() && std::ranges::all_of(answers, [&](const std::string& answer) {
    const std::optional<Number> given = ReadResult(answer);
    return given && SameNumber(*number_, *given);
  });
}

}  // namespace reins
