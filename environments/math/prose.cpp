#include "environments/math/prose.h"

#include "environments/math/scan.h"

namespace reins::math {
namespace {

bool IsOperator(char c) { return c == '+' || c == '-' || c == '*' || c == '/' || c == '^' || c == '(' || c == ')'; }
bool IsArithmetic(char c) { return IsDigit(c) || IsWhitespace(c) || c == '.' || IsOperator(c); }

size_t MinusSize(std::string_view text) { return PrefixSize(text, {"-", "−"}); }

// Of a number with its sign and currency, as in -$5 and $-5; or 0.
size_t SignedNumberSize(std::string_view text) {
  size_t size = MinusSize(text);
  const bool has_sign = size > 0;
  size += PrefixSize(text.substr(size), {"\\$"});
  size += CurrencySize(text.substr(size));
  if (!has_sign) size += MinusSize(text.substr(size));
  const size_t numeral = NumeralSize(text.substr(size), ",");
  return numeral == 0 ? 0 : size + numeral;
}

std::string NumberToLatex(std::string_view text) {
  std::string number(text);
  const std::string_view digits = DropFront(text, "-");
  if (NumeralSize(digits, ", ") < digits.size()) std::ranges::replace(number, ',', '.');
  std::erase_if(number, [](char c) { return c == ',' || c == ' '; });
  return number;
}

// As Python reads it, so with no implied multiplication.
std::string ArithmeticToLatex(std::string_view text) {
  text = DropBack(text, " \t\r\n*.");  // The ends of bold type and of the sentence.
  std::string latex;
  bool after_operand = false;
  for (size_t at = 0; at < text.size();) {
    const size_t numeral = NumeralSize(text.substr(at), "");
    const char c = text[at];
    if (after_operand && (numeral > 0 || c == '(')) return "";
    if (!IsWhitespace(c)) after_operand = numeral > 0 || c == ')';
    const bool power = text.substr(at).starts_with("**");
    const std::string_view piece = text.substr(at, power ? 2 : std::max<size_t>(numeral, 1));
    latex += power ? "^" : (IsWhitespace(c) ? " " : piece);
    at += piece.size();
  }
  return latex;
}

}  // namespace

size_t CurrencySize(std::string_view text) {
  // Unicode's block of them is U+20A0 to U+20BF.
  if (text.starts_with("\xE2\x82") && (static_cast<unsigned char>(At(text, 2)) & 0xE0U) == 0xA0U) return 3;
  return PrefixSize(text, {"$", "£", "¥", "฿"});
}

size_t PercentSize(std::string_view text) { return PrefixSize(text, {"%", "percent", "Percent", "pct", "Pct"}); }

size_t NumeralSize(std::string_view text, std::string_view separators) {
  size_t size = RunAt(text, 0, IsDigit);
  if (size >= 1 && size <= 3 && text[0] != '0') {
    while (IsOneOf(At(text, size), separators) && RunAt(text, size + 1, IsDigit) == 3) size += 4;
  }
  const size_t decimals = At(text, size) == '.' ? RunAt(text, size + 1, IsDigit) : 0;
  return decimals > 0 ? size + 1 + decimals : size;
}

size_t ProseFinder::StartAfter(size_t at) const {
  const char c = At(reply_, at);
  if (IsWhitespace(c) || c == '=') {
    ++at;
  } else if (at > 0) {
    return kNowhere;
  }
  return at + PrefixSize(From(reply_, at), {"**"});
}

bool ProseFinder::IsBeforeEquals(size_t at) const { return At(reply_, SkipWhitespace(reply_, at)) == '='; }

std::optional<Candidate> ProseFinder::NumberAt(size_t at, bool is_result) const {
  size_t begin = StartAfter(at);
  if (begin == kNowhere || IsLetter(At(reply_, begin))) return std::nullopt;
  begin += CurrencySize(From(reply_, begin));
  const size_t digits = At(reply_, begin) == '-' ? begin + 1 : begin;
  const std::string_view numeral = From(reply_, digits).substr(0, NumeralSize(From(reply_, digits), ", "));
  if (numeral.empty()) return std::nullopt;
  size_t end = digits + numeral.size();
  if (At(reply_, end) == ',' && RunAt(numeral, 0, IsDigit) == numeral.size()) {
    if (const size_t decimals = RunAt(reply_, end + 1, IsDigit); decimals > 0) end += 1 + decimals;
  }
  const std::string_view text = reply_.substr(begin, end - begin);
  const size_t after = SkipWhitespace(reply_, end);
  const size_t percent = PercentSize(From(reply_, after));
  if (percent > 0) end = after + percent;
  if (is_result && IsBeforeEquals(end)) return std::nullopt;
  return Candidate{Candidate::Kind::kNumber, at, end, {{text, percent > 0}}};
}

std::optional<Candidate> ProseFinder::ArithmeticAt(size_t at, bool is_result) {
  const size_t begin = StartAfter(at);
  if (begin == kNowhere || (begin >= barren_begin_ && begin < barren_end_)) return std::nullopt;
  size_t digit = begin;
  for (const char c : {'-', '(', '-'}) digit += static_cast<size_t>(At(reply_, digit) == c);
  if (!IsDigit(At(reply_, digit))) return std::nullopt;
  const std::string_view run = reply_.substr(digit, RunAt(reply_, digit, IsArithmetic));
  const size_t first_operator = digit + (std::ranges::find_if(run, IsOperator) - run.begin());
  // The longest stretch with something after an operator, and that ends where a word could.
  for (size_t end = digit + run.size(); end >= first_operator + 2; --end) {
    const bool is_last = end == reply_.size();
    if (!is_last && !IsWhitespace(reply_[end]) && !IsOneOf(reply_[end], ".,:)$")) continue;
    const size_t after = is_last ? end : end + 1;
    if (is_result && IsBeforeEquals(after)) continue;
    return Candidate{Candidate::Kind::kArithmetic, at, after, {{reply_.substr(begin, end - begin)}}};
  }
  barren_begin_ = begin;
  barren_end_ = digit + run.size();
  return std::nullopt;
}

std::optional<Candidate> ProseFinder::EitherAt(size_t at, bool is_result) {
  std::optional<Candidate> arithmetic = ArithmeticAt(at, is_result);
  return arithmetic ? std::move(arithmetic) : NumberAt(at, is_result);
}

std::string ProseToLatex(const Candidate& candidate) {
  const std::string_view text = candidate.parts[0].text;
  return candidate.kind == Candidate::Kind::kNumber ? NumberToLatex(text) : ArithmeticToLatex(text);
}

std::string_view FindLastNumber(std::string_view reply) {
  std::string_view last;
  for (size_t at = 0; at < reply.size();) {
    const std::string_view rest = reply.substr(at);
    const char previous = At(reply, at - 1);
    const char operand = previous == ' ' ? At(reply, at - 2) : previous;
    const bool subtracts = IsLetter(previous) || IsDigit(operand) || operand == ')';
    const bool ends_sentence = IsLetter(previous) || IsDigit(previous) || previous == '.';
    const bool skip = (MinusSize(rest) > 0 && subtracts) || (rest[0] == '.' && ends_sentence);
    const size_t size = skip ? 0 : SignedNumberSize(rest);
    if (size > 0) last = rest.substr(0, size);
    at += std::max<size_t>(size, 1);
  }
  return last;
}

}  // namespace reins::math
