#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "environments/math/extraction.h"
#include "environments/math/number.h"

namespace reins {

// A ground truth, read once. It is the one place that knows what types of answer there are and how each is compared.
class Truth {
 public:
  explicit Truth(std::string_view latex);

  AnswerType type() const { return number_ ? AnswerType::kNumber : AnswerType::kText; }
  bool Matches(std::string_view answer) const;

 private:
  std::optional<Number> number_;
  std::string text_;
};

}  // namespace reins
