#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "environments/math/extraction.h"
#include "environments/math/number.h"

namespace reins {

// A ground truth, read once. It is the one place that knows what types of answer there are and how each is compared.
class Truth {
 public:
  explicit Truth(std::string_view latex);

  AnswerType type() const { return number_ ? AnswerType::kNumber : AnswerType::kText; }

  // Several answers must each equal a number, so that a hedge scores nothing. As text, they are one list.
  bool Matches(const std::vector<std::string>& answers) const;

 private:
  std::optional<Number> number_;
  std::string text_;
};

}  // namespace reins
