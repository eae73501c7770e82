#include "environments/math/rational.h"

#include <openssl/bn.h>

#include <new>
#include <string>
#include <utility>

namespace reins {
namespace {

using Integer = std::shared_ptr<BIGNUM>;

constexpr uint32_t kMaxRootDegree = 12;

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

Integer Small(uint32_t value) { return Compute(BN_set_word, value); }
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

Rational::Rational(uint32_t value) : Rational(Small(value), Small(1)) {}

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

bool Rational::operator==(const Rational& other) const {
  return valid() && other.valid() &&
         BN_cmp(Multiply(numerator_, other.denominator_).get(), Multiply(other.numerator_, denominator_).get()) == 0;
}

Rational Rational::Round() const {
  if (!valid()) return {};
  const Integer half_away = Add(Add(numerator_, numerator_), WithSign(denominator_, IsNegative(numerator_)));
  return {Divide(half_away, Add(denominator_, denominator_)), Small(1)};
}

bool Rational::ToCount(uint32_t& count) const {
  const Rational whole = Round();
  if (whole != *this || IsNegative(numerator_) || BN_get_word(whole.numerator_.get()) > kMaxBits) return false;
  count = BN_get_word(whole.numerator_.get());
  return true;
}

Rational Rational::WholePower(uint32_t exponent) const {
  if (exponent == 0) return Rational(1);
  const Rational half = WholePower(exponent / 2);
  return exponent % 2 == 0 ? half * half : half * half * *this;
}

Rational Rational::Root(uint32_t degree) const {
  if (degree == 1 || *this == Rational(0)) return *this;
  // The root of a/b is the root of a * b^(degree - 1), over b.
  const Rational scaled = *this * Rational(denominator_, Small(1)).WholePower(degree);
  if (!scaled.valid()) return {};
  const Integer size = FloorRoot(WithSign(scaled.Round().numerator_, false), degree);
  Rational root(WithSign(size, IsNegative(numerator_)), denominator_);
  return root.WholePower(degree) == *this ? root : Rational();
}

Rational Rational::Power(const Rational& exponent) const {
  if (!valid() || !exponent.valid()) return {};
  if (IsNegative(exponent.numerator_)) return Rational(1) / Power(-exponent);
  for (uint32_t degree = 1; degree <= kMaxRootDegree; ++degree) {
    if (uint32_t count = 0; (exponent * Rational(degree)).ToCount(count)) return Root(degree).WholePower(count);
  }
  return {};
}

Rational Rational::Factorial() const {
  uint32_t count = 0;
  if (!ToCount(count)) return {};
  Rational product(1);
  for (; count > 1 && product.valid(); --count) product = product * Rational(count);
  return product;
}

}  // namespace reins
