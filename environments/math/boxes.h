#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace reins::math {

enum class Boxes : uint8_t {
  kAll,
  kLast,  // With those just before it, as in "\boxed{1} or \boxed{2}", so that a hedge is not read as one answer.
};

// What \boxed or \fbox holds, with commas between several; or, if there is no box, the text itself.
std::string Unbox(std::string_view text, Boxes which);

}  // namespace reins::math
