#include "environments/math/lexer.h"

#include <absl/strings/ascii.h>

#include <array>
#include <optional>

#include "environments/math/scan.h"

namespace reins::math {
namespace {

using Kind = Token::Kind;

constexpr std::string_view kFunctions =
    " sin cos tan cot sec csc arcsin arccos arctan arccot arcsec arccsc sinh cosh tanh arcsinh arccosh arctanh"
    " log ln exp floor ceil gcd lcm max min ";

constexpr std::string_view kSymbols =
    " alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi rho varrho sigma"
    " tau upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Sigma Upsilon Phi Psi Omega"
    " angle triangle square ell hbar nabla prime ";

// They and their argument make one symbol.
constexpr std::string_view kAccents =
    " text bar vec hat tilde dot ddot check breve bm boldsymbol mathbb mathcal mathscr mathfrak mathsf mathtt ";

// The last three are refused by the parser, and are here so that they are not taken for a shorter one and letters.
constexpr std::string_view kMarks =
    " frac sqrt binom choose over mod pm mp infty cup cap setminus emptyset in approx le ge ne lfloor rfloor lceil "
    "rceil"
    " sum prod int lim to pmod cdots neg ";

struct Synonym {
  std::string_view written;
  std::string_view meant;
};

constexpr auto kCommandSynonyms = std::to_array<Synonym>({
    {"times", "*"},
    {"cdot", "*"},
    {"ast", "*"},
    {"div", "/"},
    {"lt", "<"},
    {"gt", ">"},
    {"leq", "\\le"},
    {"leqslant", "\\le"},
    {"geq", "\\ge"},
    {"geqslant", "\\ge"},
    {"neq", "\\ne"},
    {"equiv", "="},
    {"lvert", "|"},
    {"rvert", "|"},
    {"vert", "|"},
    {"lbrace", "\\{"},
    {"rbrace", "\\}"},
    {"lbrack", "["},
    {"rbrack", "]"},
    {"bmod", "\\mod"},
    {"varnothing", "\\emptyset"},
    {"backslash", "\\setminus"},
});

constexpr auto kSignSynonyms = std::to_array<Synonym>({{"<=", "\\le"}, {">=", "\\ge"}, {"!=", "\\ne"}, {"==", "="}});

std::string Lower(std::string_view text) { return absl::AsciiStrToLower({text.data(), text.size()}); }

std::optional<Token> KnownCommand(std::string_view name) {
  if (IsListed(name, kMarks)) return Token{Kind::kMark, std::string("\\").append(name)};
  if (IsListed(name, kSymbols)) return Token{Kind::kSymbol, Lower(name)};
  if (IsListed(name, kFunctions)) return Token{Kind::kFunction, std::string(name)};
  for (const auto& [written, meant] : kCommandSynonyms) {
    if (written == name) return Token{Kind::kMark, std::string(meant)};
  }
  return std::nullopt;
}

class Lexer {
 public:
  explicit Lexer(std::string_view latex) : rest_(latex) {}

  Token Next() {
    rest_ = DropFront(rest_, kWhitespace);
    if (rest_.empty()) return {Kind::kEnd};
    if (IsLetter(rest_[0])) return {Kind::kSymbol, Lower(Take(1))};
    const size_t whole = RunAt(rest_, 0, IsDigit);
    const size_t decimals = At(rest_, whole) == '.' ? RunAt(rest_, whole + 1, IsDigit) : 0;
    if (whole + decimals > 0) return Numeral(decimals > 0 ? whole + 1 + decimals : whole);
    if (rest_[0] == '\\') return IsLetter(At(rest_, 1)) ? Command() : Token{Kind::kMark, std::string(Take(2))};
    for (const auto& [written, meant] : kSignSynonyms) {
      if (!rest_.starts_with(written)) continue;
      Take(written.size());
      return {Kind::kMark, std::string(meant)};
    }
    return {Kind::kMark, std::string(Take(1))};
  }

 private:
  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // With its exponent, as in 1.5e-3, or 1e-3 and 2e-05 as programs print them. But 2e-1 is a multiple of Euler's
  // number, less one.
  Token Numeral(size_t size) {
    const size_t sign = IsOneOf(At(rest_, size + 1), "+-") ? 1 : 0;
    const size_t digits = RunAt(rest_, size + 1 + sign, IsDigit);
    const std::string_view mantissa = rest_.substr(0, size);
    const bool padded = digits > 1 && rest_[size + 1 + sign] == '0';
    const bool may_be_euler = sign == 1 && mantissa != "1" && mantissa.find('.') == kNowhere && !padded;
    const bool scaled = digits > 0 && (rest_[size] == 'E' || (rest_[size] == 'e' && !may_be_euler));
    return {Kind::kNumeral, Lower(Take(scaled ? size + 1 + sign + digits : size))};
  }

  std::optional<std::string_view> TakeBraced() {
    const size_t opening = RunAt(rest_, 0, IsWhitespace);
    const size_t closing = At(rest_, opening) == '{' ? ClosingBrace(rest_, opening) : kNowhere;
    if (closing == kNowhere) return std::nullopt;
    return Take(closing + 1).substr(opening + 1, closing - opening - 1);
  }

  Token Command() {
    Take(1);
    const std::string_view name = rest_.substr(0, RunAt(rest_, 0, IsLetter));
    if (name == "begin" || name == "end" || name == "operatorname" || IsListed(name, kAccents)) {
      Take(name.size());
      const std::optional<std::string_view> argument = TakeBraced();
      return argument ? WithArgument(name, *argument) : Token{Kind::kMark, "\\"};
    }
    // Models leave out the space, as in \cotx.
    constexpr size_t kLongestName = 10;
    for (size_t size = std::min(name.size(), kLongestName); size > 0; --size) {
      if (std::optional<Token> token = KnownCommand(name.substr(0, size))) {
        Take(size);
        return std::move(*token);
      }
    }
    return {Kind::kMark, "\\"};
  }

  Token WithArgument(std::string_view name, std::string_view argument) {
    if (name == "operatorname") return KnownCommand(argument).value_or(Token{Kind::kMark, "\\"});
    if (name == "begin" || name == "end") {
      if (!IsListed(argument, " matrix pmatrix bmatrix vmatrix array ")) return {Kind::kMark, "\\"};
      if (name == "begin" && argument == "vmatrix") return {Kind::kMark, "\\determinant"};
      if (name == "begin" && argument == "array") TakeBraced();  // The columns' alignment.
      return {Kind::kMark, std::string("\\").append(name)};
    }
    if (name == "mathbb" && argument == "R") return {Kind::kMark, "\\reals"};
    std::string text = Lower(argument);
    std::erase_if(text, [](char c) { return IsOneOf(c, " ()"); });
    return {Kind::kSymbol, name == "text" ? text : std::string(name).append("{").append(text).append("}")};
  }

  std::string_view rest_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view latex) {
  Lexer lexer(latex);
  std::vector<Token> tokens;
  while (tokens.empty() || tokens.back().kind != Kind::kEnd) tokens.push_back(lexer.Next());
  return tokens;
}

}  // namespace reins::math
