#include "environments/math/number.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <vector>

#include "environments/math/latex.h"

namespace reins {
namespace {

constexpr size_t kMaxAnswerBytes = 1000;  // Also bounds the parser's recursion.
constexpr size_t kNowhere = std::string_view::npos;

size_t DigitsAt(std::string_view text, size_t at) {
  size_t end = at;
  while (end < text.size() && absl::ascii_isdigit(text[end])) ++end;
  return end - at;
}

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// Tells "cm^2" and "apples a day" from "x", "pi" and "or more".
bool IsUnit(std::string_view tail, bool set_as_text) {
  std::string letters;
  bool in_exponent = false;
  for (const char c : tail) {
    in_exponent = c == '^' || (in_exponent && (c == '{' || absl::ascii_isdigit(c)));
    if (absl::ascii_isalpha(c)) {
      letters += absl::ascii_tolower(c);
    } else if (in_exponent || c == kTextMark || std::string_view(" ./}'").find(c) != kNowhere) {
      letters += ' ';
    } else {
      return false;
    }
  }
  const std::vector<std::string> words = absl::StrSplit(letters, ' ', absl::SkipEmpty());
  if (words.empty()) return tail.find_first_of("^/}") == kNowhere;
  if (set_as_text) return true;
  const bool changes_the_value = std::ranges::any_of(words, [](const std::string& word) {
    return IsOneOf(word, {"or", "sqrt", "squared", "cubed", "hundred", "thousand", "million", "billion", "xyz", "abc"});
  });
  return !changes_the_value &&
         (words[0].size() > 2 ||
          IsOneOf(words[0], {"cm", "mm", "km", "kg", "mg", "ml", "ft", "in", "lb", "oz", "hr", "sq",
                             "am", "pm", "st", "nd", "rd", "th", "m",  "g",  "l",  "s",  "h"}));
}

class Parser {
 public:
  explicit Parser(std::string_view simplified) : rest_(simplified) {}

  std::optional<Number> Run() {
    Number number{.face = Sum()};
    if (numerals_ == 1 && operations_ == 0) number.form = has_point_ ? Number::Form::kDecimal : Number::Form::kInteger;
    number.percent = Accept("%") || Accept("percentage") || Accept("percent") || Accept("pct");
    if (failed_ || !IsUnit(rest_, rest_.substr(0, rest_.size() - Ahead().size()).find(kTextMark) != kNowhere))
      return {};
    return number;
  }

 private:
  std::string_view Ahead() const {
    return rest_.substr(std::ranges::find_if(rest_, [](char c) { return c != ' ' && c != kTextMark; }) - rest_.begin());
  }

  bool Accept(std::string_view word) {
    if (failed_ || !Ahead().starts_with(word)) return false;
    rest_ = Ahead().substr(word.size());
    return true;
  }

  bool Operation(std::string_view word) {
    const bool found = Accept(word);
    operations_ += static_cast<int>(found);
    return found;
  }

  Rational Until(std::string_view closing) {
    Rational value = Sum();
    failed_ = !Accept(closing);
    return value;
  }

  Rational Sum() {
    Rational sum = Product();
    while (Ahead().starts_with('+') || Ahead().starts_with('-')) {
      if (failed_) break;
      sum = sum + Product();
    }
    return sum;
  }

  Rational Product() {
    Rational product = Signed();
    while (!failed_) {
      if (Operation("/")) {
        product = product / Signed();
      } else if (Operation("*") || rest_.starts_with('(') || Ahead().starts_with("\\sqrt")) {
        product = product * Signed();
      } else {
        break;
      }
    }
    return product;
  }

  Rational Signed() {
    if (Accept("-")) return -Signed();
    if (Accept("+")) return Signed();
    Rational base = Atom();
    if (Operation("!")) base = base.Factorial();
    return Operation("^") || Operation("**") ? base.Power(Signed()) : base;
  }

  Rational Atom() {
    if (Accept("(")) return Until(")");
    if (Accept("{")) return Until("}");
    if (Operation("\\frac")) return Fraction();
    if (Operation("\\sqrt")) {
      const Rational degree = Accept("[") ? Until("]") : Rational(2);
      return Argument().Power(Rational(1) / degree);
    }
    if (Operation("\\binom")) {
      const Rational all = Argument();
      const Rational chosen = Argument();
      return all.Factorial() / (chosen.Factorial() * (all + -chosen).Factorial());
    }
    Rational value = Numeral(NumeralSize(Ahead(), ", "));
    if (!has_point_ && Operation("\\frac")) return value + Fraction();  // A mixed number.
    if (rest_.size() > 1 && absl::ascii_tolower(rest_[0]) == 'e' && DigitsAt(rest_, rest_[1] == '-' ? 2 : 1) > 0) {
      rest_.remove_prefix(1);
      return value * Rational(10).Power(Signed());
    }
    return value;
  }

  Rational Fraction() {
    const Rational numerator = Argument();
    return numerator / (DigitsAt(Ahead(), 0) > 0 ? Numeral(DigitsAt(Ahead(), 0)) : Atom());
  }

  // Without braces a command takes one digit, as in \frac12.
  Rational Argument() { return DigitsAt(Ahead(), 0) > 0 ? Numeral(1) : Atom(); }

  Rational Numeral(size_t size) {
    failed_ = failed_ || size == 0;
    if (failed_) return {};
    const std::string_view numeral = Ahead().substr(0, size);
    rest_ = Ahead().substr(size);
    ++numerals_;
    const size_t point = numeral.find('.');
    has_point_ = point != kNowhere;
    std::string digits(numeral);
    std::erase_if(digits, [](char c) { return !absl::ascii_isdigit(c); });
    return Rational::FromDigits(digits) /
           Rational::FromDigits("1" + std::string(has_point_ ? size - point - 1 : 0, '0'));
  }

  std::string_view rest_;
  bool failed_ = false;
  bool has_point_ = false;  // In the last numeral.
  int numerals_ = 0;
  int operations_ = 0;
};

Rational ValueOf(const Number& number) { return number.percent ? number.face / Rational(100) : number.face; }

}  // namespace

size_t NumeralSize(std::string_view text, std::string_view separators) {
  size_t size = DigitsAt(text, 0);
  if (size >= 1 && size <= 3 && text[0] != '0') {
    while (size < text.size() && separators.find(text[size]) != kNowhere && DigitsAt(text, size + 1) == 3) size += 4;
  }
  const size_t decimals = text.substr(size).starts_with('.') ? DigitsAt(text, size + 1) : 0;
  return decimals > 0 ? size + 1 + decimals : size;
}

std::optional<Number> ReadNumber(std::string_view answer) {
  if (answer.size() > kMaxAnswerBytes) return std::nullopt;
  const std::string text = Simplify(answer);
  const size_t equals = text.find('=');
  const std::string left = equals == kNowhere ? "" : NormalizeText(text.substr(0, equals));
  const bool assigns = left.size() == 1 && absl::ascii_isalpha(left[0]);
  return Parser(std::string_view(text).substr(assigns ? equals + 1 : 0)).Run();
}

std::optional<Number> ReadResult(std::string_view answer) {
  const size_t last = answer.rfind('=');
  if (last == kNowhere || answer.size() > kMaxAnswerBytes) return ReadNumber(answer);
  // "x = 1, x = 2" gives two results, and "x >= 2" none.
  const std::string left = Simplify(answer.substr(0, last));
  for (size_t at = left.find('='); at < left.size();
       at += std::max<size_t>(NumeralSize(std::string_view(left).substr(at), ","), 1)) {
    const std::string_view rest = std::string_view(left).substr(at);
    if (rest[0] == ',' || rest[0] == ';' || rest.starts_with(" or ") || rest.starts_with(" and ")) return std::nullopt;
  }
  if (left.ends_with('<') || left.ends_with('>')) return std::nullopt;
  return ReadNumber(answer.substr(last + 1));
}

bool SameNumber(const Number& a, const Number& b) {
  using Form = Number::Form;
  if (a.form == Form::kInteger && b.form == Form::kInteger && a.face == b.face) return true;
  if (ValueOf(a) == ValueOf(b)) return true;
  if (a.form != Form::kDecimal && b.form != Form::kDecimal) return false;
  const auto millionths = [](const Number& number) { return (ValueOf(number) * Rational(1'000'000)).Round(); };
  // Rounding would make all tiny numbers equal.
  return millionths(a) == millionths(b) && millionths(a) != Rational(0);
}

}  // namespace reins
