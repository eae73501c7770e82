#include "environments/math/units.h"

#include "environments/math/scan.h"

namespace reins::math {
namespace {

// A word of four letters or more, after a space, is a unit unless it changes the number. Shorter ones could be
// products of variables, so they and those that touch the number must be listed. All may be plural.
constexpr std::string_view kUnits =
    " m km dm cm mm in ft mph kmh kmph sq cc g kg mg gm lb oz t l ml gal s sec min h hr d day yr am pm deg c rs ohm "
    "per st nd rd th"
    " way man men toy pie cent coin degree digit feet foot gallon hour inch liter litre meter metre mile minute month"
    " pound second square cubic unit yard year ";
constexpr std::string_view kNotUnits =
    " hundred thousand million billion trillion dozen half halve third quarter fourth fifth tenth squared cubed"
    " factorial time plus minus ";
constexpr int kMostWords = 3;

bool IsListedOrPlural(std::string_view word, std::string_view list) {
  return IsListed(word, list) || (word.ends_with('s') && IsListed(word.substr(0, word.size() - 1), list)) ||
         (word.ends_with("es") && IsListed(word.substr(0, word.size() - 2), list));
}

// Whether it has no variables and is one term, so that a letter after it is more likely a unit than a factor.
bool IsAmount(std::string_view text) {
  if (text.empty() || !(IsDigit(text.back()) || text.back() == '}' || text.ends_with("\\pi"))) return false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\') {
      const size_t letters = RunAt(text, at + 1, IsLetter);
      if (!IsListed(text.substr(at + 1, letters), " frac sqrt pi times cdot ")) return false;
      at += letters;
    } else if (IsLetter(text[at]) || (at > 0 && IsOneOf(text[at], "+-") && text[at - 1] != '{')) {
      return false;
    }
  }
  return true;
}

std::string_view WithoutWords(std::string_view value) {
  std::string_view rest = value;
  for (int words = 0; words < kMostWords; ++words) {
    size_t begin = rest.size();
    while (IsLetter(At(rest, begin - 1))) --begin;
    const std::string_view word = rest.substr(begin);
    const char before = At(rest, begin - 1);
    const bool is_noun = word.size() >= 4 && before == ' ' && !IsListedOrPlural(word, kNotUnits);
    if (before == '\\' || !(is_noun || IsListedOrPlural(word, kUnits))) break;
    rest = Trim(rest.substr(0, begin));
    if (IsAmount(rest)) return rest;
  }
  return value;
}

// All from the first \text on is the unit, if the value ends in a brace or in the power of one.
std::string_view WithoutText(std::string_view value) {
  const bool powered = IsDigit(At(value, value.size() - 1)) && At(value, value.size() - 2) == '^';
  if (!value.substr(0, value.size() - (powered ? 2 : 0)).ends_with('}')) return value;
  const std::string_view amount = Trim(value.substr(0, value.find("\\text{")));
  const bool complete = !amount.empty() && !IsOneOf(amount.back(), "+-*/^_") &&
                        std::ranges::count(amount, '{') == std::ranges::count(amount, '}');
  return complete ? amount : value;
}

}  // namespace

std::string_view WithoutUnit(std::string_view value) { return WithoutWords(WithoutText(Trim(value))); }

}  // namespace reins::math
