#pragma once

#include <string>

#include "base/error.h"

namespace reins::jinja {

class TemplateError : public InputError {
 public:
  // Code that does not know the line leaves it 0, for the evaluator to fill in.
  explicit TemplateError(const std::string& problem, int line = 0) : InputError(problem), line_(line) {}

  int line() const { return line_; }

 private:
  int line_;
};

}  // namespace reins::jinja
