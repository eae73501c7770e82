#pragma once

#include <functional>

#include "data/sets/dataset.h"

namespace reins {

// `size` distinct questions such as "What is 12 + 7?", drawn evenly from all those whose answer is not negative.
// a + b and b + a are one family, as are a * b and b * a. Throws InputError if there are not that many.
// A pair's rejected answer is off by 1 to 10.
void DrawArithmeticRows(const DatasetConfig& entry, RowUse use, const std::function<void(Row)>& add);

}  // namespace reins
