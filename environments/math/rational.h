#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

struct bignum_st;

namespace reins {

// An exact fraction of bounded size. Like NaN, a result that is undefined, irrational or too large is invalid, makes
// all that is computed from it invalid, and equals nothing. So every operation takes bounded time and memory.
class Rational {
 public:
  static constexpr int kMaxBits = 4096;  // Of the numerator and of the denominator: about 1,200 digits.

  Rational() = default;  // Invalid.
  explicit Rational(uint32_t value);
  static Rational FromDigits(std::string_view digits);

  bool valid() const { return numerator_ != nullptr; }

  Rational operator-() const;
  Rational operator+(const Rational& other) const;
  Rational operator*(const Rational& other) const;
  Rational operator/(const Rational& other) const;
  bool operator==(const Rational& other) const;

  Rational Power(const Rational& exponent) const;
  Rational Factorial() const;
  Rational Round() const;  // To the nearest integer, halves away from zero.

 private:
  using Integer = std::shared_ptr<bignum_st>;

  Rational(Integer numerator, Integer denominator);

  // False unless this is a whole number from 0 to kMaxBits.
  bool ToCount(uint32_t& count) const;
  Rational WholePower(uint32_t exponent) const;
  Rational Root(uint32_t degree) const;

  // Not in lowest terms: answers are too short for that to pay. The denominator is positive.
  Integer numerator_;
  Integer denominator_;
};

}  // namespace reins
