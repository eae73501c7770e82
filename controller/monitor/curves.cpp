#include "controller/monitor/curves.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

namespace reins::monitor {
namespace {

// More digits than a chart shows would double the size of a reply.
double Rounded(double value) {
  std::array<char, 32> text{};
  const char* end = std::to_chars(text.begin(), text.end(), value, std::chars_format::general, 7).ptr;
  std::from_chars(text.begin(), end, value);
  return value;
}

}  // namespace

void Curve::Add(int64_t step, double value) {
  if (step <= last_step_) return;
  last_step_ = step;
  latest_ = value;
  if (!std::isfinite(value)) {
    ++not_finite_;
    return;
  }
  Append({.step = step, .count = 1, .sum = value, .min = value, .max = value});
  while (points_.size() > kMostPoints) {
    ++span_bits_;
    for (const Point& point : std::exchange(points_, {})) Append(point);
  }
}

void Curve::Append(const Point& point) {
  if (points_.empty() || points_.back().step >> span_bits_ != point.step >> span_bits_) {
    points_.push_back(point);
    return;
  }
  Point& last = points_.back();
  last = {.step = point.step,
          .count = last.count + point.count,
          .sum = last.sum + point.sum,
          .min = std::min(last.min, point.min),
          .max = std::max(last.max, point.max)};
}

Json Curve::ToJson() const {
  Json json{{"span", int64_t{1} << span_bits_}, {"latest", Rounded(latest_)}, {"not_finite", not_finite_}};
  const auto add = [&](const char* name, auto of) {
    Json& column = json[name] = Json::array();
    for (const Point& point : points_) column.push_back(of(point));
  };
  add("step", [](const Point& point) { return point.step; });
  add("mean", [](const Point& point) { return Rounded(point.sum / static_cast<double>(point.count)); });
  if (span_bits_ > 0) {
    add("min", [](const Point& point) { return Rounded(point.min); });
    add("max", [](const Point& point) { return Rounded(point.max); });
    add("count", [](const Point& point) { return point.count; });
  }
  return json;
}

}  // namespace reins::monitor
