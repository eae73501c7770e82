#include "data/text/jinja/lexer.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "data/text/jinja/error.h"
#include "data/text/jinja/strings.h"
#include "data/text/unicode.h"

namespace reins::jinja {
namespace {

using Kind = Token::Kind;

// Jinja reads every line ending as \n, and drops the last one.
std::string NormalizeLineEnds(std::string_view source) {
  std::string text = Replace(Replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool IsDigit(char c) { return absl::ascii_isdigit(c); }
bool IsNamePart(char c) { return absl::ascii_isalnum(c) || c == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> Run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNowhere && rest_.substr(tag + 1, 1).find_first_of("{%#") != 0) tag = rest_.find('{', tag + 1);
      LexText(std::min(tag, rest_.size()));
      if (tag != kNowhere) LexTag();
    }
    Emit(Kind::kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  static constexpr size_t kNowhere = std::string_view::npos;

  char At(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
  void Emit(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  void SkipSpace() { Take(rest_.size() - StripFront(rest_).size()); }

  // The text up to a tag, less the whitespace that the tag removes.
  void LexText(size_t size) {
    std::string_view text = rest_.substr(0, size);
    if (At(size + 2) == '-') {
      text = StripBack(text);
    } else if (size < rest_.size() && At(size + 1) != '{' && At(size + 2) != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      const size_t offset = source_.size() - rest_.size();
      const bool starts_line = line_start > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (starts_line && StripFront(text.substr(line_start)).empty()) text = text.substr(0, line_start);
    }
    if (!text.empty()) Emit(Kind::kText, text);
    Take(size);
  }

  size_t OpeningSize(size_t tag) const { return At(tag + 2) == '-' || At(tag + 2) == '+' ? 3 : 2; }

  // Takes the end of a tag, if it comes next, with the whitespace that it removes.
  bool TakeClosing(std::string_view closing) {
    const char sign = At(0) == '-' || (At(0) == '+' && closing != "}}") ? At(0) : '\0';
    const size_t sign_size = sign == '\0' ? 0 : 1;
    if (!rest_.substr(sign_size).starts_with(closing)) return false;
    Take(sign_size + closing.size());
    if (sign == '-') SkipSpace();
    if (sign == '\0' && closing != "}}" && At(0) == '\n') Take(1);
    return true;
  }

  // If the tag at `tag` holds `word` alone, where its end begins.
  std::optional<size_t> FindEndOfBareTag(size_t tag, std::string_view word) const {
    std::string_view inside = StripFront(rest_.substr(tag + OpeningSize(tag)));
    if (At(tag + 1) != '%' || !inside.starts_with(word)) return std::nullopt;
    inside = StripFront(inside.substr(word.size()));
    if (!inside.starts_with("%}") && !inside.starts_with("-%}") && !inside.starts_with("+%}")) return std::nullopt;
    return rest_.size() - inside.size();
  }

  void LexTag() {
    const char type = At(1);
    if (const std::optional<size_t> end = FindEndOfBareTag(0, "raw")) {
      Take(*end);
      LexRaw();
      return;
    }
    Take(OpeningSize(0));
    if (type == '#') {
      const size_t end = rest_.find("#}");
      if (end == kNowhere) throw TemplateError("a comment is never closed", line_);
      Take(end > 0 && (At(end - 1) == '-' || At(end - 1) == '+') ? end - 1 : end);
      TakeClosing("#}");
    } else {
      Emit(type == '{' ? Kind::kPrintBegin : Kind::kStatementBegin, type == '{' ? "{{" : "{%");
      LexCode(type == '{' ? "}}" : "%}");
    }
  }

  void LexRaw() {
    if (!rest_.starts_with("%}")) {
      TakeClosing("%}");
    } else {
      Take(2);  // trim_blocks does not apply here.
    }
    for (size_t tag = rest_.find("{%"); tag != kNowhere; tag = rest_.find("{%", tag + 1)) {
      if (const std::optional<size_t> end = FindEndOfBareTag(tag, "endraw")) {
        LexText(tag);
        Take(*end - tag);
        TakeClosing("%}");
        return;
      }
    }
    throw TemplateError("'raw' is never closed", line_);
  }

  void LexCode(std::string_view closing) {
    const int first_line = line_;
    int open_braces = 0;
    for (SkipSpace(); !rest_.empty(); SkipSpace()) {
      if (const int line = line_; open_braces <= 0 && TakeClosing(closing)) {
        tokens_.push_back({Kind::kTagEnd, std::string(closing), line});
        return;
      }
      if (At(0) == '"' || At(0) == '\'') {
        LexString();
      } else if (IsDigit(At(0))) {
        LexNumber();
      } else if (IsNamePart(At(0))) {
        Emit(Kind::kName, Take(std::ranges::find_if_not(rest_, IsNamePart) - rest_.begin()));
      } else {
        open_braces += static_cast<int>(At(0) == '{') - static_cast<int>(At(0) == '}');
        LexOperator();
      }
    }
    throw TemplateError("a tag is never closed with " + std::string(closing), first_line);
  }

  void LexOperator() {
    const bool doubled = (At(0) == '/' || At(0) == '*') && At(1) == At(0);
    const bool comparison = std::string_view("=!<>").find(At(0)) != kNowhere && At(1) == '=';
    // Any other character passes as an operator, for the parser to refuse.
    std::string_view after = rest_;
    PopFront(after);
    Emit(Kind::kOperator, Take(doubled || comparison ? 2 : rest_.size() - after.size()));
  }

  void LexNumber() {
    const auto after_digits = [&](size_t at) {
      while (IsDigit(At(at)) || (At(at) == '_' && IsDigit(At(at + 1)))) ++at;
      return at;
    };
    const size_t integer_size = after_digits(0);
    size_t size = integer_size;
    // In `rows.0.1` the numbers are two indexes.
    if (tokens_.back().kind != Kind::kOperator || tokens_.back().text != ".") {
      if (At(size) == '.' && IsDigit(At(size + 1))) size = after_digits(size + 1);
      const size_t exponent = size + (At(size + 1) == '-' || At(size + 1) == '+' ? 2 : 1);
      if ((At(size) == 'e' || At(size) == 'E') && IsDigit(At(exponent))) size = after_digits(exponent);
    }
    Emit(size == integer_size ? Kind::kInteger : Kind::kFloat, Replace(Take(size), "_", "", -1));
  }

  void LexString() {
    const int line = line_;
    const char quote = Take(1)[0];
    std::string text;
    while (At(0) != quote) {
      if (rest_.empty()) throw TemplateError("a string is never closed", line);
      if (At(0) == '\\') {
        LexEscape(text);
      } else {
        text += Take(1);
      }
    }
    Take(1);
    tokens_.push_back({Kind::kString, std::move(text), line});
  }

  void LexEscape(std::string& text) {
    Take(1);
    if (const size_t index = std::string_view("\\'\"abfnrtv").find(At(0)); index != kNowhere) {
      text += "\\'\"\a\b\f\n\r\t\v"[index];
      Take(1);
    } else if (const size_t width = std::string_view("xuU").find(At(0)); width != kNowhere) {
      Take(1);
      AppendUtf8(TakeCode(size_t{2} << width, 16), text);
    } else if (At(0) >= '0' && At(0) <= '7') {
      AppendUtf8(TakeCode(std::min<size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3), 8), text);
    } else if (At(0) == '\n') {
      Take(1);
    } else if (At(0) == 'N') {
      throw TemplateError("the escape \\N is not implemented", line_);
    } else {
      text += '\\';
    }
  }

  char32_t TakeCode(size_t size, int base) {
    const std::string_view digits = Take(size);
    uint32_t code = 0;
    const bool whole = std::from_chars(digits.begin(), digits.end(), code, base).ptr == digits.end();
    if (!whole || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      throw TemplateError("an escape in a string names no character", line_);
    }
    return code;
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) {
  if (const size_t broken = FindBrokenUtf8(source); broken != std::string_view::npos) {
    throw TemplateError("the template is not UTF-8",
                        1 + static_cast<int>(std::ranges::count(source.substr(0, broken), '\n')));
  }
  const std::string text = NormalizeLineEnds(source);
  return Lexer(text).Run();
}

}  // namespace reins::jinja
