#include "environments/math/dapo.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "environments/math/scan.h"

namespace reins {
namespace {

using math::DropFront;
using math::kNowhere;
using math::kWhitespace;
using math::StartsCharacter;
using math::Trim;

constexpr int kCharactersSearched = 300;
constexpr size_t kMostCharacterBytes = 4;

std::string_view LastCharacters(std::string_view text, int count) {
  size_t begin = text.size();
  while (begin > 0 && count > 0) {
    if (StartsCharacter(text[--begin])) --count;
  }
  return text.substr(begin);
}

std::string_view TakeCharacter(std::string_view& text) {
  size_t size = std::min<size_t>(1, text.size());
  while (size < text.size() && !StartsCharacter(text[size])) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

// One after another, since a removal can bring together what a later rule looks for.
void Remove(std::initializer_list<const char*> pieces, std::string& text) {
  for (const char* piece : pieces) absl::StrReplaceAll({{piece, ""}}, &text);
}

void DropWordsAndSpacing(std::string& text) {
  Remove({"an ", "a "}, text);
  absl::StrReplaceAll({{".$", "$"}}, &text);
  Remove({"\\$", "\\ ", " "}, text);
  absl::StrReplaceAll({{"mbox", "text"}}, &text);
  absl::StrReplaceAll({{",\\text{and}", ","}, {"\\text{and}", ","}, {"\\text{m}", "\\text{}"}}, &text);
  Remove({"square",  "ways",   "integers", "dollars", "mph",     "inches",   "hours",           "km",       "units",
          "\\ldots", "sue",    "points",   "feet",    "minutes", "digits",   "cents",           "degrees",  "cm",
          "gm",      "pounds", "meters",   "meals",   "edges",   "students", "childrentickets", "multiples"},
         text);
  Remove({"\\text{s}", "\\text{.}", "\\text{\ns}", "\\text{}^2", "\\text{}^3", "\\text{\n}", "\\text{}", "\\mathrm{th}",
          "^\\circ", "^{\\circ}", "\\;", ",\\!", "{,}", "\"", "\\dots"},
         text);
}

std::string FirstFormulaOrAll(const std::string& text) {
  const size_t opening = text.find('$');
  const size_t closing = opening == kNowhere ? kNowhere : text.find('$', opening + 1);
  return closing == kNowhere ? text : text.substr(opening, closing + 1 - opening);
}

// Braces are not paired: a box reaches to the last one, and the other commands to the next.
std::string Unwrap(std::string_view text, std::string_view opening) {
  std::string result;
  for (size_t at = text.find(opening); at != kNowhere; at = text.find(opening)) {
    const size_t inside = at + opening.size();
    const size_t closing = opening == "\\boxed{" ? text.rfind('}') : text.find('}', inside);
    if (closing == kNowhere || closing < inside) break;
    result.append(text.substr(0, at)).append(text.substr(inside, closing - inside));
    text.remove_prefix(closing + 1);
  }
  return result.append(text);
}

// \frac12 becomes \frac{1}{2}.
std::string BraceArguments(std::string_view text, std::string_view command, int arguments) {
  std::string result;
  for (size_t at = text.find(command); at != kNowhere; at = text.find(command)) {
    result += text.substr(0, at + command.size());
    text.remove_prefix(at + command.size());
    if (text.starts_with('{') ||
        std::ranges::count_if(text.substr(0, kMostCharacterBytes * arguments), StartsCharacter) < arguments)
      continue;
    for (int i = 0; i < arguments; ++i) result.append("{").append(TakeCharacter(text)).append("}");
  }
  return result.append(text);
}

}  // namespace

std::optional<std::string> FindDapoAnswer(std::string_view reply) {
  constexpr std::string_view kCue = "answer";
  reply = LastCharacters(reply, kCharactersSearched);
  const std::string lower = absl::AsciiStrToLower(std::string(reply));
  std::optional<std::string_view> answer;
  for (size_t at = lower.find(kCue); at != kNowhere; at = lower.find(kCue, at)) {
    at += kCue.size();
    const std::string_view rest = DropFront(reply.substr(at), kWhitespace);
    if (!rest.starts_with(':') || rest.find_first_not_of('\n', 1) == kNowhere) continue;
    const std::string_view line = DropFront(rest.substr(1), kWhitespace);
    answer = line.substr(0, line.find('\n'));
    at = reply.size() - line.size() + answer->size();
  }
  return answer ? std::optional(NormalizeDapoAnswer(*answer)) : std::nullopt;
}

std::string NormalizeDapoAnswer(std::string_view answer) {
  std::string text(answer.substr(answer.rfind('=') + 1));  // With no sign, that is 0.
  DropWordsAndSpacing(text);
  text = FirstFormulaOrAll(text);
  for (const char* opening : {"\\text{", "\\textbf{", "\\overline{", "\\boxed{"}) text = Unwrap(text, opening);
  text = BraceArguments(BraceArguments(text, "frac", 2), "sqrt", 1);
  Remove({"$"}, text);
  const std::string digits = absl::StrReplaceAll(text, {{",", ""}});
  if (!digits.empty() && std::ranges::all_of(digits, absl::ascii_isdigit)) text = digits;
  return std::string(Trim(text));
}

}  // namespace reins
