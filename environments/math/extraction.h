#pragma once

#include <string>
#include <string_view>

#include "environments/math/answer.h"

namespace reins::math {

struct Extraction {
  std::string foremost;  // The text of what the reply presents most clearly as its answer. Empty if there is none.
  Answer readable;       // The foremost that can be read as maths, if any can.
};

// Chooses as Math-Verify does; docs/reference/math.md has the order.
Extraction ExtractAnswer(std::string_view reply);

}  // namespace reins::math
