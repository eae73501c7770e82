#include "environments/math/answer.h"

#include "environments/math/boxes.h"
#include "environments/math/latex.h"
#include "environments/math/parser.h"
#include "environments/math/prose.h"
#include "environments/math/scan.h"

namespace reins::math {
namespace {

// Of a chain of equations that cannot be read as a whole, the end is enough.
std::optional<Expression> ParseResult(std::string_view text) {
  if (text.size() > kMaxAnswerBytes || text.find_first_of(",;") != kNowhere) return std::nullopt;
  int signs = 0;
  size_t last = 0;
  for (size_t at = text.find('='); at != kNowhere; at = text.find('=', at + 1)) {
    if (IsOneOf(At(text, at - 1), "\\<>!")) continue;
    ++signs;
    last = at;
  }
  return signs >= 2 ? Parse(text.substr(last + 1)) : std::nullopt;
}

Answer ReadPart(const Candidate& candidate, const Candidate::Part& part) {
  using Kind = Candidate::Kind;
  Answer answer;
  if (candidate.kind == Kind::kNumber || candidate.kind == Kind::kArithmetic) {
    answer.text = ProseToLatex(candidate);
  } else {
    answer.text = NormalizeLatex(Unbox(part.text, candidate.kind == Kind::kBoxes ? Boxes::kLast : Boxes::kAll));
  }
  answer.expression = Parse(answer.text);
  if (!answer.expression) answer.expression = ParseResult(answer.text);
  if (answer.expression && part.percent) answer.expression = AsPercent(std::move(*answer.expression));
  return answer;
}

}  // namespace

Answer ReadAnswer(std::string_view latex) {
  const std::string boxed = std::string("\\boxed{").append(latex).append("}");
  return ReadPart({.kind = Candidate::Kind::kBoxes}, {boxed});
}

Answer ReadAnswer(const Candidate& candidate) {
  Answer first = ReadPart(candidate, candidate.parts[0]);
  if (candidate.parts.size() == 1 || !first.expression) return first;
  std::string text = first.text;
  std::vector<Expression> all = {*first.expression};
  for (size_t i = 1; i < candidate.parts.size(); ++i) {
    Answer next = ReadPart(candidate, candidate.parts[i]);
    if (!next.expression) return first;
    text.append(", ").append(next.text);
    all.push_back(std::move(*next.expression));
  }
  return {std::move(text), Gather(std::move(all))};
}

}  // namespace reins::math
