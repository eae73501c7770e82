#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "environments/math/candidate.h"

namespace reins::math {

// Finds LaTeX in a reply. Delimiters are indexed once, so asking at every position is cheap even if none is closed.
class FormulaFinder {
 public:
  explicit FormulaFinder(std::string_view reply);

  // The formula that starts at `at`, with up to five that commas, "and" or "or" join to it.
  // With `boxed`, each must have a box in it.
  std::optional<Candidate> FormulasAt(size_t at, bool boxed = false) const;

  // In order, the only places where a formula with a box could start.
  std::vector<size_t> OpeningsBeforeBoxes() const;

  std::optional<Candidate> Boxes() const;

 private:
  using Positions = std::vector<size_t>;

  struct Formula {
    size_t inside;
    size_t closing;
    size_t end;
  };

  std::optional<Formula> Delimited(size_t at) const;
  std::optional<Formula> BareFraction(size_t at) const;
  bool Append(size_t at, bool boxed, Candidate& candidate) const;

  std::string_view reply_;
  Positions dollars_, double_dollars_, bare_brackets_;
  Positions opening_brackets_, closing_brackets_, opening_parentheses_, closing_parentheses_;
  Positions line_ends_, boxes_;
};

}  // namespace reins::math
