#pragma once

#include <cstddef>
#include <string_view>

namespace reins {

// The bytes [begin, end) of some text.
struct TextSpan {
  size_t begin = 0;
  size_t end = 0;

  size_t size() const { return end - begin; }
  std::string_view In(std::string_view text) const { return text.substr(begin, size()); }
};

}  // namespace reins
