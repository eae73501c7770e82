#pragma once

#include <algorithm>

namespace reins {

// All are 0 until something is added.
struct Summary {
  double count = 0;
  double sum = 0;
  double min = 0;
  double max = 0;

  void Add(double value) {
    min = count == 0 ? value : std::min(min, value);
    max = count == 0 ? value : std::max(max, value);
    sum += value;
    ++count;
  }

  double Mean() const { return count == 0 ? 0 : sum / count; }
};

}  // namespace reins
