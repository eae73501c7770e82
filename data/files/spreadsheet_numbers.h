#pragma once

#include <string_view>

namespace reins {

// Finds the cells of one column that a spreadsheet may have meant as one number, and a grader would read as another.
class SpreadsheetNumbers {
 public:
  // Spreadsheets separate cells with semicolons where the decimal sign is a comma.
  explicit SpreadsheetNumbers(char separator) : semicolons_(separator == ';') {}

  // A 2.5 shows that the column's commas are not decimal signs, and a -4 that its brackets are not minus signs.
  void LearnFrom(std::string_view cell);

  // What is ambiguous and what to write instead, to follow the cell in a message. Null if it is clear.
  const char* Doubt(std::string_view cell) const;

 private:
  bool semicolons_;
  bool has_decimal_points_ = false;
  bool has_minus_signs_ = false;
};

}  // namespace reins
