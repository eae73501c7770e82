#include "environments/math/rational.h"

#include <openssl/bn.h>

#include <cmath>
#include <new>
#include <string>
#include <utility>

namespace reins::math {
namespace {

using Integer = std::shared_ptr<BIGNUM>;

constexpr uint32_t kMaxRootDegree = 12;
constexpr int64_t kMaxRootBits = 8192;  // Times the degree. A root costs many divisions of that size.

// With the operands used here, OpenSSL fails only for lack of memory.
void Check(bool succeeded) {
  if (!succeeded) throw std::bad_alloc();
}

Integer Own(BIGNUM* number) {
  Check(number != nullptr);
  return {number, BN_free};
}

BN_CTX* Scratch() {
  thread_local const std::unique_ptr<BN_CTX, decltype(&BN_CTX_free)> scratch(BN_CTX_new(), BN_CTX_free);
  Check(scratch != nullptr);
  return scratch.get();
}

template <typename Operation, typename... Operands>
Integer Compute(Operation operation, Operands... operands) {
  Integer result = Own(BN_new());
  Check(operation(result.get(), operands...) == 1);
  return result;
}

Integer Small(uint64_t value) { return Compute(BN_set_word, value); }
Integer Add(const Integer& a, const Integer& b) { return Compute(BN_add, a.get(), b.get()); }
Integer Multiply(const Integer& a, const Integer& b) { return Compute(BN_mul, a.get(), b.get(), Scratch()); }
Integer Raise(const Integer& a, uint32_t power) { return Compute(BN_exp, a.get(), Small(power).get(), Scratch()); }

// Rounds toward zero.
Integer Divide(const Integer& a, const Integer& b) { return Compute(BN_div, nullptr, a.get(), b.get(), Scratch()); }

bool IsNegative(const Integer& a) { return BN_is_negative(a.get()) != 0; }

Integer WithSign(const Integer& a, bool negative) {
  Integer result = Own(BN_dup(a.get()));
  BN_set_negative(result.get(), static_cast<int>(negative));
  return result;
}

// The top 64 bits of its size, and how many bits follow them.
std::pair<long double, int> LeadingBits(const Integer& a) {
  const int shift = std::max(BN_num_bits(a.get()) - 64, 0);
  return {BN_get_word(Compute(BN_rshift, a.get(), shift).get()), shift};
}

// Newton's method from above, for a positive number.
Integer FloorRoot(const Integer& number, uint32_t degree) {
  Integer root = Raise(Small(2), (BN_num_bits(number.get()) / degree) + 1);
  while (true) {
    Integer next =
        Divide(Add(Multiply(Small(degree - 1), root), Divide(number, Raise(root, degree - 1))), Small(degree));
    if (BN_cmp(next.get(), root.get()) >= 0) return root;
    root = std::move(next);
  }
}

}  // namespace

Rational::Rational(int64_t value) : Rational(Small(std::abs(value)), Small(1)) {
  BN_set_negative(numerator_.get(), static_cast<int>(value < 0));
}

Rational::Rational(Integer numerator, Integer denominator) {
  if (BN_is_zero(denominator.get()) != 0) return;
  if (BN_num_bits(numerator.get()) > kMaxBits || BN_num_bits(denominator.get()) > kMaxBits) return;
  numerator_ = std::move(numerator);
  denominator_ = std::move(denominator);
}

Rational Rational::FromDigits(std::string_view digits) {
  BIGNUM* number = nullptr;
  if (digits.size() > kMaxBits || BN_dec2bn(&number, std::string(digits).c_str()) == 0) return {};
  return {Own(number), Small(1)};
}

Rational Rational::operator-() const {
  return valid() ? Rational(WithSign(numerator_, !IsNegative(numerator_)), denominator_) : Rational();
}

Rational Rational::operator+(const Rational& other) const {
  if (!valid() || !other.valid()) return {};
  return {Add(Multiply(numerator_, other.denominator_), Multiply(other.numerator_, denominator_)),
          Multiply(denominator_, other.denominator_)};
}

Rational Rational::operator*(const Rational& other) const {
  if (!valid() || !other.valid()) return {};
  return {Multiply(numerator_, other.numerator_), Multiply(denominator_, other.denominator_)};
}

Rational Rational::operator/(const Rational& other) const {
  if (!other.valid()) return {};
  return *this *
         Rational(WithSign(other.denominator_, IsNegative(other.numerator_)), WithSign(other.numerator_, false));
}

int Rational::Compare(const Rational& other) const {
  return BN_cmp(Multiply(numerator_, other.denominator_).get(), Multiply(other.numerator_, denominator_).get());
}

int Rational::bits() const { return valid() ? BN_num_bits(numerator_.get()) + BN_num_bits(denominator_.get()) : 0; }

int Rational::sign() const {
  if (!valid() || BN_is_zero(numerator_.get()) != 0) return 0;
  return IsNegative(numerator_) ? -1 : 1;
}

Rational Rational::Floor() const {
  if (!valid() || BN_is_one(denominator_.get()) != 0) return *this;
  const Rational truncated(Divide(numerator_, denominator_), Small(1));
  return sign() < 0 && truncated != *this ? truncated + Rational(-1) : truncated;
}

std::optional<int64_t> Rational::ToInteger() const {
  const Rational whole = Floor();
  if (whole != *this || BN_num_bits(whole.numerator_.get()) > 62) return std::nullopt;
  return sign() * static_cast<int64_t>(BN_get_word(whole.numerator_.get()));
}

long double Rational::ToFloat() const {
  const auto [top, top_shift] = LeadingBits(numerator_);
  const auto [bottom, bottom_shift] = LeadingBits(denominator_);
  return std::ldexp(sign() * top / bottom, top_shift - bottom_shift);
}

Rational Rational::WholePower(uint64_t exponent) const {
  if (exponent == 0) return Rational(1);
  const Rational half = WholePower(exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * *this;
}

Rational Rational::Root(uint32_t degree) const {
  if (degree == 1 || *this == Rational(0)) return *this;
  if (int64_t{bits()} * degree > kMaxRootBits) return {};
  // The root of a/b is the root of a * b^(degree - 1), over b.
  const Rational scaled = *this * Rational(denominator_, Small(1)).WholePower(degree);
  const Integer size = FloorRoot(WithSign(scaled.Floor().numerator_, false), degree);
  Rational root(WithSign(size, IsNegative(numerator_)), denominator_);
  return root.WholePower(degree) == *this ? root : Rational();
}

Rational Rational::Power(const Rational& exponent) const {
  if (!valid() || !exponent.valid()) return {};
  if (IsNegative(exponent.numerator_)) return Rational(1) / Power(-exponent);
  for (uint32_t degree = 1; degree <= kMaxRootDegree; ++degree) {
    if (const auto count = (exponent * Rational(degree)).ToInteger()) return Root(degree).WholePower(*count);
  }
  return {};
}

}  // namespace reins::math
