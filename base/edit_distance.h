#pragma once

#include <cstddef>
#include <string_view>

namespace reins {

// Levenshtein's, with letter case ignored.
size_t EditDistance(std::string_view from, std::string_view to);

}  // namespace reins
