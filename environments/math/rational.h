#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

struct bignum_st;

namespace reins::math {

// An exact fraction of bounded size. Like NaN, a result that is undefined, irrational or too large is invalid, makes
// all that is computed from it invalid, and equals nothing. So every operation takes bounded time and memory.
class Rational {
 public:
  static constexpr int kMaxBits = 32768;  // Of the numerator and of the denominator: about 9,800 digits.

  Rational() = default;  // Invalid.
  explicit Rational(int64_t value);
  static Rational FromDigits(std::string_view digits);

  bool valid() const { return numerator_ != nullptr; }
  int bits() const;  // Of both parts together, which is what work on it costs.
  int sign() const;

  std::optional<int64_t> ToInteger() const;  // If it is one, of at most 62 bits.
  long double ToFloat() const;               // Zero or infinite if it is out of range.

  Rational operator-() const;
  Rational operator+(const Rational& other) const;
  Rational operator*(const Rational& other) const;
  Rational operator/(const Rational& other) const;
  bool operator==(const Rational& other) const { return valid() && other.valid() && Compare(other) == 0; }
  int Compare(const Rational& other) const;  // The sign of the difference. Both must be valid.

  Rational Power(const Rational& exponent) const;
  Rational Floor() const;

 private:
  using Integer = std::shared_ptr<bignum_st>;

  Rational(Integer numerator, Integer denominator);

  Rational WholePower(uint64_t exponent) const;
  Rational Root(uint32_t degree) const;

  // Not in lowest terms: answers are too short for that to pay. The denominator is positive.
  Integer numerator_;
  Integer denominator_;
};

}  // namespace reins::math
