#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/json.h"

namespace reins::monitor {

// One metric over any number of steps, in bounded memory. Each point stands for a span of steps, which doubles
// whenever there would be too many points. A point keeps its extremes, so a spike is never averaged away.
class Curve {
 public:
  static constexpr size_t kMostPoints = 512;

  // Passes over a step that is not above all earlier ones.
  void Add(int64_t step, double value);

  // `span`, `latest`, `not_finite`, and a point each in the arrays `step` (its last), `mean` and, if the span is above
  // 1, `min`, `max` and `count`. Values that are not finite are only counted, and are null as `latest`.
  Json ToJson() const;

 private:
  struct Point {
    int64_t step;
    int64_t count;
    double sum;
    double min;
    double max;
  };

  void Append(const Point& point);

  std::vector<Point> points_;
  int span_bits_ = 0;
  int64_t last_step_ = INT64_MIN;
  double latest_ = 0;
  int64_t not_finite_ = 0;
};

using Curves = std::map<std::string, Curve, std::less<>>;  // By metric.

}  // namespace reins::monitor
