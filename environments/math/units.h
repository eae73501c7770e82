#pragma once

#include <string_view>

namespace reins::math {

// One value without the unit after it, as in 12\text{ cm}^2 or "12 square feet". Fonts must already be \text.
std::string_view WithoutUnit(std::string_view value);

}  // namespace reins::math
