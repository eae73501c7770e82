#include "environments/math/formulas.h"

#include "environments/math/prose.h"
#include "environments/math/scan.h"

namespace reins::math {
namespace {

constexpr size_t kMostJoined = 6;
constexpr std::string_view kBox = "\\boxed{";

size_t Next(const std::vector<size_t>& positions, size_t from) {
  const auto found = std::ranges::lower_bound(positions, from);
  return found == positions.end() ? kNowhere : *found;
}

// Of a number in braces, or 0.
size_t BracedNumberSize(std::string_view text) {
  const size_t digits = At(text, 1) == '-' ? 2 : 1;
  size_t end = digits + RunAt(text, digits, IsDigit);
  if (!text.starts_with('{') || end == digits) return 0;
  if (IsOneOf(At(text, end), ".,") && IsDigit(At(text, end + 1))) end += 1 + RunAt(text, end + 1, IsDigit);
  return At(text, end) == '}' ? end + 1 : 0;
}

}  // namespace

FormulaFinder::FormulaFinder(std::string_view reply) : reply_(reply) {
  ForEachPosition(reply, '\n', [&](size_t at) { line_ends_.push_back(at); });
  ForEachPosition(reply, '$', [&](size_t at) {
    if (At(reply, at - 1) != '\\') dollars_.push_back(at);
    if (At(reply, at + 1) == '$') double_dollars_.push_back(at);
  });
  ForEachPosition(reply, '[', [&](size_t at) {
    if (IsWhitespace(At(reply, at - 1))) bare_brackets_.push_back(at - 1);
  });
  ForEachPosition(reply, '\\', [&](size_t at) {
    const char next = At(reply, at + 1);
    if (next == '[') opening_brackets_.push_back(at);
    if (next == ']') closing_brackets_.push_back(at);
    if (next == '(') opening_parentheses_.push_back(at);
    if (next == ')') closing_parentheses_.push_back(at);
    if (next == 'b' && reply.substr(at).starts_with(kBox)) boxes_.push_back(at);
  });
}

std::vector<size_t> FormulaFinder::OpeningsBeforeBoxes() const {
  Positions found;
  for (const Positions* openings :
       {&dollars_, &double_dollars_, &bare_brackets_, &opening_brackets_, &opening_parentheses_}) {
    for (const size_t box : boxes_) {
      const auto after = std::ranges::lower_bound(*openings, box);
      if (after != openings->begin() && (found.empty() || found.back() != after[-1])) found.push_back(after[-1]);
    }
  }
  std::ranges::sort(found);
  return found;
}

std::optional<FormulaFinder::Formula> FormulaFinder::Delimited(size_t at) const {
  const auto until = [&](const Positions& closings, size_t size, bool one_line) -> std::optional<Formula> {
    const size_t closing = Next(closings, at + size);
    if (closing == kNowhere || closing == at + size || reply_[closing - 1] == '\\') return std::nullopt;
    if (one_line && Next(line_ends_, at) < closing) return std::nullopt;
    return Formula{at + size, closing, closing + size};
  };
  const std::string_view rest = From(reply_, at);
  if (IsWhitespace(At(rest, 0)) && At(rest, 1) == '[') {  // Display maths whose backslashes were lost.
    const size_t closing = reply_.find_first_of("\n[]", at + 2);
    if (closing == at + 2 || At(reply_, closing) != ']' || !IsWhitespace(At(reply_, closing + 1))) return std::nullopt;
    return Formula{at + 2, closing, closing + 2};
  }
  if (At(reply_, at - 1) == '\\') return std::nullopt;
  if (rest.starts_with("$$")) return until(double_dollars_, 2, false);
  if (rest.starts_with("\\[")) return until(closing_brackets_, 2, false);
  if (rest.starts_with("\\(")) return until(closing_parentheses_, 2, true);
  if (rest.starts_with('$') && !IsDigit(At(reply_, at - 1))) return until(dollars_, 1, true);
  return std::nullopt;
}

std::optional<FormulaFinder::Formula> FormulaFinder::BareFraction(size_t at) const {
  size_t end = at + PrefixSize(From(reply_, at), {"\\frac", "-\\frac"});
  if (end == at) return std::nullopt;
  for (int part = 0; part < 2; ++part) {
    const size_t size = BracedNumberSize(From(reply_, end));
    if (size == 0) return std::nullopt;
    end += size;
  }
  return Formula{at, end, end};
}

bool FormulaFinder::Append(size_t at, bool boxed, Candidate& candidate) const {
  std::optional<Formula> formula = Delimited(at);
  if (!formula) formula = BareFraction(at);
  if (!formula || (boxed && Next(boxes_, formula->inside) >= formula->closing)) return false;
  const size_t after = SkipWhitespace(reply_, formula->end);
  const size_t percent = std::max(PercentSize(From(reply_, after)), PrefixSize(From(reply_, after), {"\\%"}));
  candidate.parts.push_back({reply_.substr(formula->inside, formula->closing - formula->inside), percent > 0});
  candidate.end = after + percent;
  return true;
}

std::optional<Candidate> FormulaFinder::FormulasAt(size_t at, bool boxed) const {
  const char c = At(reply_, at);
  if (c != '$' && c != '\\' && c != '-' && At(reply_, at + 1) != '[') return std::nullopt;
  Candidate candidate{Candidate::Kind::kFormulas, at, at};
  if (!Append(at, boxed, candidate)) return std::nullopt;
  while (candidate.parts.size() < kMostJoined) {
    const size_t joint = SkipWhitespace(reply_, candidate.end);
    const size_t size = PrefixSize(From(reply_, joint), {",and", ",or", "and", "or", ","});
    if (size == 0 || !Append(SkipWhitespace(reply_, joint + size), boxed, candidate)) break;
  }
  return candidate;
}

std::optional<Candidate> FormulaFinder::Boxes() const {
  const size_t last = boxes_.empty() ? kNowhere : reply_.rfind('}');
  if (last == kNowhere || last <= boxes_[0] + kBox.size()) return std::nullopt;
  return Candidate{Candidate::Kind::kBoxes, boxes_[0], last + 1, {{reply_.substr(boxes_[0], last + 1 - boxes_[0])}}};
}

}  // namespace reins::math
