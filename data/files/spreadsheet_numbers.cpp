#include "data/files/spreadsheet_numbers.h"

#include <optional>

namespace reins {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr const char* kDigits = "0123456789";

// A cell such as "-$1,200.50 net".
struct Amount {
  std::string_view before;
  std::string_view number;  // Digits, commas, points and spaces.
  std::string_view after;
};

std::optional<Amount> AmountIn(std::string_view cell) {
  constexpr size_t kLongest = 40;
  const size_t first = cell.size() > kLongest ? kNone : cell.find_first_of(kDigits);
  if (first == kNone) return std::nullopt;
  const size_t end = cell.find_last_of(kDigits) + 1;
  const Amount amount{cell.substr(0, first), cell.substr(first, end - first), cell.substr(end)};
  if (amount.number.find_first_not_of("0123456789., ") != kNone || amount.number.find(", ") != kNone) {
    return std::nullopt;
  }
  return amount;
}

// As 12,000,000 is, by commas.
bool IsGroupedBy(char mark, std::string_view number) {
  while (number.size() > 4 && number.find_last_not_of(kDigits) == number.size() - 4 &&
         number[number.size() - 4] == mark)
    number.remove_suffix(4);
  return number.size() <= 3 && number.front() != '0' && number.find_first_not_of(kDigits) == kNone;
}

// Whether that is its last separator, and occurs only there.
bool MayHaveDecimalSign(char mark, std::string_view number) {
  return number.find(mark) != kNone && number.find(mark) == number.find_last_not_of(kDigits);
}

bool MayBeNegative(const Amount& amount) {
  const std::string_view whole = amount.number.substr(0, amount.number.find('.'));
  const bool is_pair = whole.find(',') != kNone && !IsGroupedBy(',', whole);
  return amount.after == "-" || (amount.before == "(" && amount.after == ")" && !is_pair);
}

}  // namespace

void SpreadsheetNumbers::LearnFrom(std::string_view cell) {
  const std::optional<Amount> amount = AmountIn(cell);
  if (!amount) return;
  has_minus_signs_ = has_minus_signs_ || amount->before == "-";
  has_decimal_points_ =
      has_decimal_points_ || (MayHaveDecimalSign('.', amount->number) && !IsGroupedBy('.', amount->number));
}

const char* SpreadsheetNumbers::Doubt(std::string_view cell) const {
  const std::optional<Amount> amount = AmountIn(cell);
  if (!amount) return nullptr;
  if (!has_minus_signs_ && MayBeNegative(*amount)) {
    return "which some spreadsheets write for a negative number. Write such a number as in -4";
  }
  if (cell.find_first_of("([{") != kNone) return nullptr;  // A point, an interval or a set.
  const std::string_view number = amount->number;
  if (MayHaveDecimalSign(',', number) && (semicolons_ || !(has_decimal_points_ || IsGroupedBy(',', number)))) {
    return "whose comma may be a decimal sign. Write a number as in 1234.5, and a list with a space after each comma";
  }
  if (semicolons_ && number.find('.') != kNone && IsGroupedBy('.', number)) {
    return "whose point may separate thousands. Write 12000 for twelve thousand, and 1.2500 for 1.250";
  }
  return nullptr;
}

}  // namespace reins
