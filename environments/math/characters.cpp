#include "environments/math/characters.h"

#include <utf8proc.h>

#include <algorithm>

namespace reins {

std::u32string ToCharacters(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    characters += size > 0 ? static_cast<char32_t>(code) : U'\uFFFD';
    text.remove_prefix(size > 0 ? size : 1);
  }
  return characters;
}

std::u32string ToLowerCase(std::u32string text) {
  for (char32_t& character : text) character = utf8proc_tolower(static_cast<utf8proc_int32_t>(character));
  return text;
}

bool IsSpace(char32_t character) {
  const utf8proc_property_t& property = *utf8proc_get_property(static_cast<utf8proc_int32_t>(character));
  return property.category == UTF8PROC_CATEGORY_ZS || property.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_B || property.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

std::u32string_view DropLeadingSpaces(std::u32string_view text) {
  return text.substr(std::ranges::find_if_not(text, IsSpace) - text.begin());
}

}  // namespace reins
