#include "environments/math/candidates.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>

#include "environments/math/latex.h"
#include "environments/math/number.h"

namespace reins {
namespace {

using Kind = Candidate::Kind;

constexpr size_t kNowhere = std::string_view::npos;

char At(std::string_view text, size_t index) { return index < text.size() ? text[index] : '\0'; }
bool IsOneOf(char c, std::string_view characters) { return characters.find(c) != kNowhere; }

size_t MinusSize(std::string_view text) {
  constexpr std::string_view kMinusSign = "−";
  return text.starts_with(kMinusSign) ? kMinusSign.size() : static_cast<size_t>(text.starts_with('-'));
}

// Of a number with its sign and currency, as in -$5 and $-5; or 0.
size_t SignedNumberSize(std::string_view text, std::string_view separators) {
  size_t size = MinusSize(text);
  const bool has_sign = size > 0;
  size += CurrencySize(text.substr(size));
  if (!has_sign) size += MinusSize(text.substr(size));
  const size_t numeral = NumeralSize(text.substr(size), separators);
  return numeral == 0 ? 0 : size + numeral;
}

// Of nested boxes, only the innermost. An empty or unclosed box is none.
std::vector<Candidate> FindBoxes(std::string_view reply) {
  struct Brace {
    size_t command;  // kNowhere unless it opens a box.
    size_t inside;
  };
  std::vector<Candidate> boxes;
  std::vector<Brace> open;
  size_t last_box_end = 0;
  for (size_t at = 0; at < reply.size(); ++at) {
    if (reply[at] == '{') {
      const std::string_view before = reply.substr(0, At(reply, at - 1) == ' ' ? at - 1 : at);
      const bool is_box = before.ends_with("\\boxed") || before.ends_with("\\fbox");
      open.push_back({.command = is_box ? before.rfind('\\') : kNowhere, .inside = at + 1});
    } else if (reply[at] == '}' && !open.empty()) {
      const Brace brace = open.back();
      open.pop_back();
      if (brace.command == kNowhere || brace.command < last_box_end) continue;
      last_box_end = at + 1;
      std::string text(reply.substr(brace.inside, at - brace.inside));
      absl::StripAsciiWhitespace(&text);
      if (!text.empty()) boxes.push_back({Kind::kBox, brace.command, at + 1, std::move(text)});
    }
  }
  return boxes;
}

// Finds a string again and again, from positions that never go back, in one pass over the text.
class ForwardSearch {
 public:
  explicit ForwardSearch(std::string_view wanted) : wanted_(wanted) {}

  size_t From(std::string_view text, size_t from) {
    while (found_ != kNowhere && (found_ < from || At(text, found_ - 1) == '\\')) {
      found_ = text.find(wanted_, std::max(from, found_ + 1));
    }
    return found_;
  }

 private:
  std::string_view wanted_;
  size_t found_ = 0;
};

// "$5 each, so $10" holds two prices and no formula.
bool ArePrices(std::string_view reply, size_t opening, size_t closing) {
  return absl::ascii_isdigit(At(reply, opening - 1)) || absl::ascii_isdigit(At(reply, closing + 1)) ||
         (absl::ascii_isdigit(reply[opening + 1]) && IsOneOf(reply[closing - 1], " =("));
}

size_t BareFractionSize(std::string_view text) {
  size_t size = MinusSize(text);
  if (!text.substr(size).starts_with("\\frac{") && !text.substr(size).starts_with("\\dfrac{")) return 0;
  size = text.find('{');
  for (int part = 0; part < 2; ++part) {
    if (At(text, size) != '{') return 0;
    const size_t number = SignedNumberSize(text.substr(size + 1), ",");
    if (number == 0 || At(text, size + 1 + number) != '}') return 0;
    size += number + 2;
  }
  return size;
}

std::vector<Candidate> FindMath(std::string_view reply) {
  struct Delimiters {
    std::string_view opening;
    ForwardSearch closing;
    bool one_line;
  };
  std::array delimiters = {Delimiters{"$$", ForwardSearch("$$"), false}, Delimiters{"\\[", ForwardSearch("\\]"), false},
                           Delimiters{"\\(", ForwardSearch("\\)"), true}, Delimiters{"$", ForwardSearch("$"), true}};
  ForwardSearch line_end("\n");
  std::vector<Candidate> found;
  for (size_t at = 0; at < reply.size(); at = std::max(at + 1, found.empty() ? 0 : found.back().end)) {
    if (!IsOneOf(reply[at], "$\\-") || At(reply, at - 1) == '\\') continue;
    if (const size_t size = BareFractionSize(reply.substr(at)); size > 0) {
      found.push_back({Kind::kMath, at, at + size, std::string(reply.substr(at, size))});
    }
    for (auto& [opening, closing, one_line] : delimiters) {
      if (!reply.substr(at).starts_with(opening)) continue;
      const size_t inside = at + opening.size();
      const size_t end = closing.From(reply, inside);
      if (end == kNowhere || end == inside || (one_line && line_end.From(reply, inside) < end)) continue;
      if (opening == "$" && ArePrices(reply, at, end)) continue;
      found.push_back({Kind::kMath, at, end + opening.size(), std::string(reply.substr(inside, end - inside))});
      break;
    }
  }
  return found;
}

// So the 2 of "H2O" or "x^2" is no candidate.
bool MayStartPlain(std::string_view reply, size_t at) {
  std::string_view before = reply.substr(0, at);
  if (before.ends_with("**")) before.remove_suffix(2);
  return before.empty() || absl::ascii_isspace(before.back()) || before.back() == '=' || before.ends_with("<answer>");
}

void AddPlainNumber(std::string_view reply, size_t at, std::vector<Candidate>& found) {
  size_t end = at + SignedNumberSize(reply.substr(at), ", ");
  if (end == at) return;
  std::string text(reply.substr(at, end - at));
  if (text.find_first_of("., ") == kNowhere && At(reply, end) == ',' && absl::ascii_isdigit(At(reply, end + 1))) {
    text += '.';  // A decimal comma.
    while (absl::ascii_isdigit(At(reply, ++end))) text += reply[end];
  }
  const size_t after = At(reply, end) == ' ' ? end + 1 : end;
  if (At(reply, after) == '%' || reply.substr(after).starts_with("percent")) {
    text += '%';
    end = after + 1;
  }
  found.push_back({Kind::kPlain, at, end, std::move(text)});
}

// Returns where the run of digits and operators ends.
size_t AddPlainArithmetic(std::string_view reply, size_t at, std::vector<Candidate>& found) {
  const size_t run_end = std::min(reply.find_first_not_of("0123456789. +-*/^()", at), reply.size());
  std::string_view text = reply.substr(at, run_end - at);
  // In "3 + 4 5x" the last word is no part of it.
  if (absl::ascii_isalpha(At(reply, run_end))) text = text.substr(0, text.rfind(' ') + 1);
  text = text.substr(0, text.find_last_not_of(". *") + 1);
  if (text.find_first_of("+-*/^(", 1) != kNowhere || text.starts_with('(')) {
    found.push_back({Kind::kPlain, at, at + text.size(), std::string(text)});
  }
  return run_end;
}

void AddPlain(std::string_view reply, std::vector<Candidate>& found) {
  size_t arithmetic_end = 0;
  size_t number_end = 0;
  for (size_t at = 0; at < reply.size(); ++at) {
    if (at < number_end || absl::ascii_isalpha(reply[at]) || !MayStartPlain(reply, at)) continue;
    const std::string_view start = reply.substr(at, 4);
    if (at >= arithmetic_end && absl::ascii_isdigit(At(start, start.find_first_not_of("-(")))) {
      arithmetic_end = AddPlainArithmetic(reply, at, found);
    }
    const size_t count = found.size();
    AddPlainNumber(reply, at, found);
    if (found.size() > count) number_end = found.back().end;
  }
}

}  // namespace

std::vector<Candidate> FindCandidates(std::string_view reply) {
  std::vector<Candidate> found = FindBoxes(reply);
  const size_t boxes = found.size();
  size_t box = 0;
  for (Candidate& math : FindMath(reply)) {
    while (box < boxes && found[box].begin < math.begin) ++box;
    const size_t first_inside = box;
    for (; box < boxes && found[box].end <= math.end; ++box) found[box].in_math = true;
    if (box == first_inside) found.push_back(std::move(math));
  }
  AddPlain(reply, found);
  std::ranges::stable_sort(found, {}, [](const Candidate& c) { return std::pair(c.begin, kNowhere - c.end); });
  return found;
}

std::string_view FindLastNumber(std::string_view reply) {
  std::string_view last;
  for (size_t at = 0; at < reply.size();) {
    const std::string_view rest = reply.substr(at);
    const char previous = At(reply, at - 1);
    const char operand = previous == ' ' ? At(reply, at - 2) : previous;
    const bool subtracts = absl::ascii_isalpha(previous) || absl::ascii_isdigit(operand) || operand == ')';
    const bool ends_sentence = absl::ascii_isalnum(previous) || previous == '.';
    const bool skip = (MinusSize(rest) > 0 && subtracts) || (rest[0] == '.' && ends_sentence);
    const size_t size = skip ? 0 : SignedNumberSize(rest, ",");
    if (size > 0) last = rest.substr(0, size);
    at += std::max<size_t>(size, 1);
  }
  return last;
}

}  // namespace reins
