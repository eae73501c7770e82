#include "environments/math/number.h"

#include <cmath>
#include <limits>
#include <string>

namespace reins::math {
namespace {

constexpr long double kRounding = 8 * std::numeric_limits<long double>::epsilon();

// A number whose error is a greater share of it than this equals nothing.
constexpr long double kWorstError = 1e-12L;

Number::Complex Exp(const Number::Complex& z) {
  const Number::Complex result = std::exp(z);
  return std::isnormal(std::abs(result)) ? result : NAN;  // Underflow is not zero.
}

}  // namespace

Number::Number(Complex value, long double error) {
  const long double size = std::abs(value);
  error += kRounding * size;
  if (!std::isfinite(error)) return;
  if (size <= error && error < kWorstError) {
    exact_ = Rational(0);  // As sin(pi) is.
    return;
  }
  // Noise must not choose the side of a branch cut.
  estimate_ = {std::abs(value.imag()) <= error ? Complex(value.real()) : value, error};
}

Number Number::FromNumeral(std::string_view numeral) {
  const size_t point = numeral.find('.');
  if (point == std::string_view::npos) return Number(Rational::FromDigits(numeral));
  const std::string_view decimals = numeral.substr(point + 1);
  return Number(Rational::FromDigits(std::string(numeral.substr(0, point)).append(decimals)) /
                Rational::FromDigits(std::string("1").append(decimals.size(), '0')));
}

Number::Estimate Number::Approximate() const {
  if (!exact_.valid()) return estimate_;
  if (const auto whole = exact_.ToInteger()) return {static_cast<long double>(*whole), 0};
  const long double value = exact_.ToFloat();
  return {value, std::isnormal(value) ? kRounding * std::abs(value) : NAN};
}

std::optional<int64_t> Number::ToInteger() const {
  if (exact_.valid()) return exact_.ToInteger();
  if (std::abs(estimate_.value) * kWorstError > 1) return std::nullopt;
  const int64_t nearest = std::llround(estimate_.value.real());
  return Equals(Number(nearest)) ? std::optional(nearest) : std::nullopt;
}

Number Number::operator-() const {
  return exact_.valid() ? Number(-exact_) : Number(-estimate_.value, estimate_.error);
}

Number Number::operator+(const Number& other) const {
  if (Rational sum = exact_ + other.exact_; sum.valid()) return Number(std::move(sum));
  const Estimate a = Approximate();
  const Estimate b = other.Approximate();
  return {a.value + b.value, a.error + b.error};
}

Number Number::operator*(const Number& other) const {
  if (Rational product = exact_ * other.exact_; product.valid()) return Number(std::move(product));
  const Estimate a = Approximate();
  const Estimate b = other.Approximate();
  const Complex product = a.value * b.value;
  if (!std::isnormal(std::abs(product)) && !IsZero() && !other.IsZero()) return {};
  return {product, (std::abs(a.value) * b.error) + (std::abs(b.value) * a.error) + (a.error * b.error)};
}

Number Number::operator/(const Number& other) const {
  if (other.exact_.valid()) return *this * Number(Rational(1) / other.exact_);
  const auto [value, error] = other.estimate_;
  const long double size = std::abs(value);
  if (!(size > 2 * error)) return {};
  return *this * Number(1.0L / value, 2 * error / size / size);
}

Number Number::Power(const Number& exponent) const {
  if (Rational power = exact_.Power(exponent.exact_); power.valid()) return Number(std::move(power));
  if (IsZero()) return exponent.Compare(*this) == Order::kGreater ? *this : Number();
  if (IsNegative()) {
    constexpr int64_t kOddDegrees = 5 * 7 * 9;
    if (const auto count = (exponent.exact_ * Rational(kOddDegrees)).ToInteger()) {
      const Number size = (-*this).Power(exponent);
      return *count % 2 == 0 ? size : -size;
    }
  }
  return (exponent * Apply([](const Complex& z) { return std::log(z); })).Apply(Exp);
}

Number Number::Abs() const {
  if (exact_.valid()) return exact_.sign() < 0 ? -*this : *this;
  return {std::abs(estimate_.value), estimate_.error};
}

Number Number::Floor() const {
  if (exact_.valid()) return Number(exact_.Floor());
  if (const auto whole = ToInteger()) return Number(*whole);
  const auto [value, error] = estimate_;
  const long double floor = std::floor(value.real() - error);
  if (value.imag() != 0 || floor != std::floor(value.real() + error)) return {};
  return Number(static_cast<int64_t>(floor));  // It fits: a larger one has an error of more than 1.
}

Number Number::Apply(Function function) const {
  const auto [value, error] = Approximate();
  if (std::isnan(error)) return {};
  const Complex result = function(value);
  return {result, std::abs(function(value + error) - result) + std::abs(function(value - error) - result)};
}

Number::Order Number::Compare(const Number& other) const {
  if (exact_.valid() && other.exact_.valid()) {
    const int order = exact_.Compare(other.exact_);
    if (order == 0) return Order::kEqual;
    return order < 0 ? Order::kLess : Order::kGreater;
  }
  const Estimate a = Approximate();
  const Estimate b = other.Approximate();
  const long double error = a.error + b.error;
  if (std::abs(a.value - b.value) > 2 * error) {
    if (a.value.imag() != 0 || b.value.imag() != 0) return Order::kApart;
    return a.value.real() < b.value.real() ? Order::kLess : Order::kGreater;
  }
  return error <= kWorstError * std::abs(a.value) ? Order::kEqual : Order::kUnknown;
}

}  // namespace reins::math
