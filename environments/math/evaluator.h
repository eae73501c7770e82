#pragma once

#include <cstdint>
#include <string_view>

#include "environments/math/expression.h"
#include "environments/math/number.h"

namespace reins::math {

// Where to evaluate. Each sample gives every variable a value that depends only on its name, so verdicts repeat.
struct Point {
  static constexpr int kSamples = 6;

  int sample = 0;
  size_t entry = 0;           // Which entry a matrix stands for.
  std::string_view variable;  // If not empty, it has `value` instead.
  Number value;
};

// Computes values, and counts the work of one comparison. Once that is spent, all values are undefined.
class Evaluator {
 public:
  // Undefined for what is not arithmetic.
  Number Evaluate(const Expression& expression, const Point& point = {});

  // For work done elsewhere. A step is about one operation on small numbers. False if there are none left.
  bool Spend(int64_t steps) { return (steps_ -= steps) >= 0; }

  // Whether `compare`, which is given each sample in turn, never finds a difference and finds equality at least twice.
  template <typename Compare>
  static bool HoldsEverywhere(Compare compare) {
    int equal = 0;
    for (int sample = 0; sample < Point::kSamples; ++sample) {
      const Number::Order order = compare(sample);
      if (order != Number::Order::kEqual && order != Number::Order::kUnknown) return false;
      equal += static_cast<int>(order == Number::Order::kEqual);
    }
    return equal >= 2;
  }

 private:
  Number Compute(const Expression& expression, const Point& point);
  Number MatrixProduct(const Expression& left, const Expression& right, Point point);
  Number Call(std::string_view name, const std::vector<Number>& arguments);
  Number Factorial(const Number& n);
  Number Binomial(const Number& n, const Number& k);
  Number Charged(Number result, int64_t operations = 1);

  int64_t steps_ = 200'000;
};

}  // namespace reins::math
