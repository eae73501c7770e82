#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <string_view>

#include "environments/math/rational.h"

namespace reins::math {

// An exact fraction for as long as that is possible, and then a complex float that carries an estimate of its error.
// So rounding cannot make equal numbers differ, and a result that has lost its digits does not equal everything.
// Like NaN, an undefined number makes all that is computed from it undefined.
class Number {
 public:
  using Complex = std::complex<long double>;
  using Function = Complex (*)(const Complex&);

  enum class Order : uint8_t {
    kLess,
    kEqual,
    kGreater,
    kApart,    // Unequal, and not both real.
    kUnknown,  // One is undefined, or too inexact to tell.
  };

  Number() = default;  // Undefined.
  explicit Number(int64_t value) : exact_(value) {}
  explicit Number(Rational value) : exact_(std::move(value)) {}
  static Number FromNumeral(std::string_view numeral);  // Digits, with at most one point.
  static Number Rounded(Complex value) { return {value, 0}; }

  int bits() const { return exact_.bits(); }
  std::optional<int64_t> ToInteger() const;

  Number operator-() const;
  Number operator+(const Number& other) const;
  Number operator-(const Number& other) const { return *this + -other; }
  Number operator*(const Number& other) const;
  Number operator/(const Number& other) const;

  Number Power(const Number& exponent) const;  // The principal value, but an odd root of a real number is real.
  Number Abs() const;
  Number Floor() const;
  Number Apply(Function function) const;

  Order Compare(const Number& other) const;
  bool Equals(const Number& other) const { return Compare(other) == Order::kEqual; }
  bool IsNegative() const { return Compare(Number(0)) == Order::kLess; }

 private:
  struct Estimate {
    Complex value;
    long double error;  // NaN if undefined.
  };

  // Adds the error of one rounding.
  Number(Complex value, long double error);

  Estimate Approximate() const;
  bool IsZero() const { return exact_.valid() && exact_.sign() == 0; }

  Rational exact_;
  Estimate estimate_{.error = NAN};  // Unless it is exact.
};

}  // namespace reins::math
