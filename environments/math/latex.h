#pragma once

#include <string>
#include <string_view>

namespace reins::math {

// Rewrites an answer without what does not change its meaning: spacing, sizes, fonts, currency and degree signs, units
// and thousands separators. Synonyms get one spelling, and "and" and "or" become commas.
std::string NormalizeLatex(std::string_view latex);

// The form in which a normalized answer is compared if it cannot be read: in lower case, and without spaces, \text,
// or braces around a single character.
std::string AsText(std::string_view normalized);

}  // namespace reins::math
