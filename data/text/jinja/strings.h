#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "data/text/jinja/value.h"

// Python's operations on strings, which are valid UTF-8. A negative limit is no limit.
namespace reins::jinja {

bool IsSpace(char32_t code);

// Linear in the worst case, which std::string::find is not.
size_t FindText(std::string_view text, std::string_view part);

// Where `characters` or `separator` is undefined or none, whitespace serves.
std::string_view StripFront(std::string_view text, const Value& characters = {});
std::string_view StripBack(std::string_view text, const Value& characters = {});
List Split(std::string_view text, const Value& separator, int64_t limit);
List SplitFromBack(std::string_view text, const Value& separator, int64_t limit);

List SplitLines(std::string_view text, bool keep_ends);
std::string Join(const List& items, std::string_view separator);  // Prints items that are not strings.
std::string Replace(std::string_view text, std::string_view from, std::string_view to, int64_t limit);
std::string Repeat(std::string_view text, int64_t times);
std::string EscapeHtml(const Value& value);  // Leaves markup as it is.

// One character for one, and "SS" for a sharp s.
std::string Upper(std::string_view text);
std::string Lower(std::string_view text);

// Upper case for the first character and each that follows a break, and lower case for the others.
std::string CapitalizeAfter(std::string_view text, bool (*is_break)(char32_t));
bool IsUncased(char32_t code);

}  // namespace reins::jinja
