#pragma once

#include <string>
#include <string_view>

namespace reins {

// What Simplify leaves where \text{ or the like began.
inline constexpr char kTextMark = '"';

// Rewrites an answer without what only changes its looks: spacing, sizes, fonts, currency and degree signs.
// Each operation gets one spelling: \frac, *, /, - and %.
std::string Simplify(std::string_view latex);

// The form in which answers that are not numbers are compared: simplified, in lower case, without spaces, and without
// braces around a single character.
std::string NormalizeText(std::string_view latex);

// The size of the currency sign that `text` starts with, or 0.
size_t CurrencySize(std::string_view text);

}  // namespace reins
