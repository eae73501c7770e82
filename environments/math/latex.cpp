#include "environments/math/latex.h"

#include <absl/strings/ascii.h>

#include <array>

#include "environments/math/parser.h"
#include "environments/math/prose.h"
#include "environments/math/scan.h"
#include "environments/math/units.h"

namespace reins::math {
namespace {

struct Rewrite {
  std::string_view from;
  std::string_view to;
};

// Each replaces a whole word or command.
constexpr auto kWords = std::to_array<Rewrite>({
    {"\\left", ""},
    {"\\right", ""},
    {"\\big", ""},
    {"\\Big", ""},
    {"\\bigl", ""},
    {"\\bigr", ""},
    {"\\Bigl", ""},
    {"\\Bigr", ""},
    {"\\displaystyle", ""},
    {"\\textstyle", ""},
    {"\\degree", ""},
    {"\\dfrac", "\\frac"},
    {"\\tfrac", "\\frac"},
    {"\\cfrac", "\\frac"},
    {"\\dbinom", "\\binom"},
    {"\\tbinom", "\\binom"},
    {"\\overline", "\\bar"},
    {"\\overrightarrow", "\\vec"},
    {"\\widehat", "\\hat"},
    {"\\widetilde", "\\tilde"},
    {"percent", "%"},
    {"percentage", "%"},
    {"pct", "%"},
    {"infinity", "\\infty"},
    {"inf", "\\infty"},
    {"sqrt", "\\sqrt"},
});

constexpr auto kSigns = std::to_array<Rewrite>({
    {"\\(", ""},         {"\\)", ""},          {"\\[", ""},
    {"\\]", ""},         {"\\,", " "},         {"\\;", " "},
    {"\\:", " "},        {"\\ ", " "},         {"\\! ", ""},
    {"\\!", ""},         {"\\%", "%"},         {"\\$", ""},
    {"~", " "},          {"\"", ""},           {"'", ""},
    {"{,}", ","},        {"^\\circ", ""},      {"^{\\circ}", ""},
    {"^\\degree", ""},   {"^°", ""},           {"°", ""},
    {"−", "-"},          {"×", "*"},           {"·", "*"},
    {"⋅", "*"},          {"÷", "/"},           {"±", "\\pm "},
    {"∓", "\\mp "},      {"≤", "\\le "},       {"≥", "\\ge "},
    {"≠", "\\ne "},      {"≈", "\\approx "},   {"∪", "\\cup "},
    {"∩", "\\cap "},     {"∖", "\\setminus "}, {"∅", "\\emptyset "},
    {"∈", "\\in "},      {"∞", "\\infty "},    {"ℝ", "\\mathbb{R}"},
    {"π", "\\pi "},      {"α", "\\alpha "},    {"β", "\\beta "},
    {"γ", "\\gamma "},   {"δ", "\\delta "},    {"Δ", "\\Delta "},
    {"ε", "\\epsilon "}, {"θ", "\\theta "},    {"λ", "\\lambda "},
    {"μ", "\\mu "},      {"ρ", "\\rho "},      {"σ", "\\sigma "},
    {"τ", "\\tau "},     {"φ", "\\phi "},      {"ω", "\\omega "},
    {"Ω", "\\Omega "},
});

constexpr std::string_view kFonts =
    " \\text \\textbf \\textit \\textrm \\textnormal \\mathrm \\mathbf \\mathit \\mbox ";
constexpr std::string_view kText = "\\text{";

// One pass, from left to right.
class Respeller {
 public:
  explicit Respeller(std::string_view latex) : rest_(latex), has_rows_(latex.find("\\begin") != kNowhere) {}

  std::string Run() && {
    while (!rest_.empty()) {
      const size_t slash = rest_[0] == '\\' ? 1 : 0;
      const size_t letters = RunAt(rest_, slash, IsLetter);
      if (const size_t space = PrefixSize(rest_, {"\\quad", "\\qquad"}); space > 0) {
        Take(space);
        out_ += ' ';
      } else if (letters > 0) {
        Word(Take(slash + letters));
      } else if (rest_.starts_with("\\\\")) {
        // Outside a matrix, it is a command's backslash that was escaped once too often.
        const bool is_row = has_rows_ || !IsLetter(At(rest_, 2));
        Take(is_row ? 2 : 1);
        if (is_row) out_ += "\\\\";
      } else {
        Sign();
      }
    }
    return std::move(out_);
  }

 private:
  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void DropLastComma() {
    out_.resize(DropBack(out_, " ").size());
    if (out_.ends_with(',')) out_.pop_back();
  }

  void Word(std::string_view word) {
    if (word == "and" || word == "or" || word == "\\ldots") {
      DropLastComma();
      out_ += word[0] == '\\' ? " " : ", ";
    } else if (const size_t opening = RunAt(rest_, 0, IsWhitespace);
               At(rest_, opening) == '{' && IsListed(word, kFonts)) {
      Take(opening + 1);
      Text();
    } else {
      const auto* rewrite = std::ranges::find(kWords, word, &Rewrite::from);
      out_ += rewrite == kWords.end() ? word : rewrite->to;
    }
  }

  // Some words in a font are maths all the same.
  void Text() {
    const size_t closing = rest_.find('}');
    const std::string_view inside = rest_.substr(0, closing);
    const std::string_view word = Trim(inside);
    if (closing != kNowhere && (word.empty() || inside == "i" || inside == "e" || IsListed(word, " and or percent "))) {
      Take(closing + 1);
      out_ += ' ';
      if (!word.empty()) Word(word);
    } else {
      out_ += kText;
    }
  }

  void Sign() {
    if (!IsDigit(rest_[0])) {
      if (const size_t currency = CurrencySize(rest_); currency > 0) {
        Take(currency);
        return;
      }
      for (const auto& [from, to] : kSigns) {
        if (from[0] != rest_[0] || !rest_.starts_with(from)) continue;
        Take(from.size());
        out_ += to;
        return;
      }
    }
    const char c = Take(1)[0];
    out_ += IsWhitespace(c) ? ' ' : c;
  }

  std::string_view rest_;
  bool has_rows_;
  std::string out_;
};

// A font around a number or a formula, as in \textbf{(12)}. Math-Verify takes \textbf{(012)} for a label, and so does
// this.
std::string_view WithoutFont(std::string_view value) {
  if (!value.starts_with(kText) || ClosingBrace(value, kText.size() - 1) != value.size() - 1) return value;
  const std::string_view inside = Trim(value.substr(kText.size(), value.size() - kText.size() - 1));
  const std::string_view digits = DropFront(inside, "(-");
  const bool is_label = inside.starts_with("(0") && IsDigit(At(inside, 2));
  const bool is_number =
      IsDigit(At(digits, 0)) && !is_label && digits.find_first_not_of("0123456789.,/%) ") == kNowhere;
  return is_number || inside.find_first_of("\\^") != kNowhere ? inside : value;
}

// Of each item of a list, and each side of an equation.
std::string WithoutUnits(std::string_view text) {
  std::string out;
  size_t begin = 0;
  int depth = 0;
  for (size_t at = 0; at <= text.size(); ++at) {
    const char c = At(text, at);
    depth += static_cast<int>(IsOneOf(c, "{([")) - static_cast<int>(IsOneOf(c, "})]"));
    if (at < text.size() && (depth != 0 || !IsOneOf(c, ",;="))) continue;
    const std::string_view item = text.substr(begin, at - begin);
    if (begin > 0 && item.starts_with(' ')) out += ' ';
    out += c == '=' ? DropFront(item, " ") : WithoutFont(WithoutUnit(item));
    out += text.substr(at, 1);
    begin = at + 1;
  }
  return out;
}

// Only where the number is the whole answer: (1,000) is a point, and 1,2,300 is a list.
void JoinThousands(std::string& text) {
  const size_t begin = text.find_first_not_of(" -", text.rfind('=') + 1);
  const std::string_view number = DropBack(From(text, begin), " %");
  const auto start = text.begin() + static_cast<ptrdiff_t>(std::min(begin, text.size()));
  if (NumeralSize(number, ", ") == number.size()) {
    text.erase(std::remove_if(start, text.end(), [](char c) { return c == ',' || c == ' '; }), text.end());
  } else if (number.size() == 5 && number.starts_with("0,") && RunAt(number, 2, IsDigit) == 3) {
    start[1] = '.';
  }
}

}  // namespace

std::string NormalizeLatex(std::string_view latex) {
  latex = Trim(latex);
  if (latex.size() > kMaxAnswerBytes || RunAt(latex, 0, IsDigit) == latex.size()) return std::string(latex);
  std::string text = WithoutUnits(Respeller(latex).Run());
  JoinThousands(text);
  return text;
}

std::string AsText(std::string_view normalized) {
  std::string out;
  std::vector<bool> is_text;  // For each open brace.
  for (const char c : normalized) {
    if (c == '{') is_text.push_back(out.ends_with("\\text"));
    const bool closes = c == '}' && !is_text.empty();
    if (c == '{' && is_text.back()) {
      out.resize(out.rfind('\\'));
    } else if (closes && !is_text.back() && At(out, out.size() - 2) == '{') {
      out.erase(out.size() - 2, 1);
    } else if (c != ' ' && !(closes && is_text.back())) {
      out += absl::ascii_tolower(c);
    }
    if (closes) is_text.pop_back();
  }
  return out;
}

}  // namespace reins::math
