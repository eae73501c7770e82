#include "environments/math/evaluator.h"

#include <algorithm>
#include <array>
#include <numbers>
#include <numeric>

namespace reins::math {
namespace {

using Complex = Number::Complex;
using Kind = Expression::Kind;

constexpr int64_t kMostFactors = 3000;  // The factorial of more would pass Rational::kMaxBits.
constexpr int64_t kOperationsOfPower = 32;

// FNV-1a, and then SplitMix64's finish.
uint64_t Hash(std::string_view name, int sample) {
  uint64_t hash = 0xCBF29CE484222325U + (sample * 0x9E3779B97F4A7C15U);
  for (const char c : name) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001B3U;
  hash = (hash ^ (hash >> 30U)) * 0xBF58476D1CE4E5B9U;
  hash = (hash ^ (hash >> 27U)) * 0x94D049BB133111EBU;
  return hash ^ (hash >> 31U);
}

// Small and large, of each sign and of mixed signs, so that |x|, floor(x) and sqrt(xy) are told from their look-alikes.
// Never whole, and never with an odd denominator, which would make (-1)^x real.
Number SampleValue(std::string_view name, int sample) {
  constexpr int64_t kDenominator = 1 << 16;
  constexpr std::array<int64_t, Point::kSamples> kRanges = {1, 4, 8, 16, 512, 512};
  const uint64_t hash = Hash(name, sample);
  const auto size = static_cast<int64_t>((hash % (kRanges[sample] * kDenominator)) | 1U);
  const bool mixed = (hash >> 63U) != 0;
  const std::array<bool, Point::kSamples> negative = {false, true, mixed, false, false, !mixed};
  return Number(negative[sample] ? -size : size) / Number(kDenominator);
}

Number SymbolValue(std::string_view name, const Point& point) {
  if (name == "pi") return Number::Rounded(std::numbers::pi_v<long double>);
  if (name == "e") return Number::Rounded(std::numbers::e_v<long double>);
  if (name == "i") return Number::Rounded({0, 1});
  return !name.empty() && name == point.variable ? point.value : SampleValue(name, point.sample);
}

struct Elementary {
  std::string_view name;
  Number::Function function;
};

constexpr auto kElementary = std::to_array<Elementary>({
    {"ln", [](const Complex& z) { return std::log(z); }},
    {"sin", [](const Complex& z) { return std::sin(z); }},
    {"cos", [](const Complex& z) { return std::cos(z); }},
    {"arcsin", [](const Complex& z) { return std::asin(z); }},
    {"arccos", [](const Complex& z) { return std::acos(z); }},
    {"arctan", [](const Complex& z) { return std::atan(z); }},
    {"sinh", [](const Complex& z) { return std::sinh(z); }},
    {"cosh", [](const Complex& z) { return std::cosh(z); }},
    {"tanh", [](const Complex& z) { return std::tanh(z); }},
    {"arcsinh", [](const Complex& z) { return std::asinh(z); }},
    {"arccosh", [](const Complex& z) { return std::acosh(z); }},
    {"arctanh", [](const Complex& z) { return std::atanh(z); }},
});

Number Apply(std::string_view name, const Number& x) {
  for (const Elementary& elementary : kElementary) {
    if (elementary.name == name) return x.Apply(elementary.function);
  }
  const Number one(1);
  if (name == "abs") return x.Abs();
  if (name == "floor") return x.Floor();
  if (name == "ceil") return -(-x).Floor();
  if (name == "exp") return SymbolValue("e", {}).Power(x);
  if (name == "tan") return Apply("sin", x) / Apply("cos", x);
  if (name == "cot") return Apply("cos", x) / Apply("sin", x);
  if (name == "sec") return one / Apply("cos", x);
  if (name == "csc") return one / Apply("sin", x);
  if (name == "arccot") return Apply("arctan", one / x);
  if (name == "arcsec") return Apply("arccos", one / x);
  if (name == "arccsc") return Apply("arcsin", one / x);
  return {};
}

// One step of a function that takes any number of arguments.
Number Fold(std::string_view name, const Number& a, const Number& b) {
  // Of a function such as f, whose name's value comes first. Any formula serves that has no identities of its own.
  if (name == "unknown") return a + ((a + b) * (b + SampleValue("", 2)) / ((b * b) + SampleValue("", 3)));
  if (name == "mod") return a - (b * (a / b).Floor());
  if (name == "max" || name == "min") {
    const Number::Order order = a.Compare(b);
    if (order == Number::Order::kApart || order == Number::Order::kUnknown) return {};
    return (order == Number::Order::kLess) == (name == "min") ? a : b;
  }
  const auto m = a.ToInteger();
  const auto n = b.ToInteger();
  if (!m || !n) return {};
  const Number divisor(std::gcd(*m, *n));
  return name == "gcd" ? divisor : (a * b).Abs() / divisor;
}

}  // namespace

// Multiplication and division take time in the square of the size.
Number Evaluator::Charged(Number result, int64_t operations) {
  const int64_t size = result.bits() / 4096;
  return Spend(operations * (1 + (size * size))) ? std::move(result) : Number();
}

Number Evaluator::Evaluate(const Expression& expression, const Point& point) {
  return Spend(1) && expression.IsArithmetic() ? Charged(Compute(expression, point)) : Number();
}

Number Evaluator::Compute(const Expression& expression, const Point& point) {
  if (expression.kind == Kind::kMatrix) return Evaluate(expression.operands[point.entry], point);
  if (expression.kind == Kind::kTranspose) {
    Point mirrored = point;
    const auto [rows, columns] = expression.shape;
    mirrored.entry = (point.entry % columns * rows) + (point.entry / columns);
    return Evaluate(expression.operands[0], mirrored);
  }
  if (expression.kind == Kind::kProduct && std::ranges::none_of(expression.operands, &Expression::IsScalar)) {
    return MatrixProduct(expression.operands[0], expression.operands[1], point);
  }
  std::vector<Number> values;
  values.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) values.push_back(Evaluate(operand, point));
  if (expression.kind == Kind::kPower || expression.kind == Kind::kCall) {
    for (Number& value : values) value = Charged(std::move(value), kOperationsOfPower / 2);
  }
  switch (expression.kind) {
    case Kind::kNumeral:
      return Charged(Number::FromNumeral(expression.text), std::ssize(expression.text) / 32);
    case Kind::kSymbol:
      return SymbolValue(expression.text, point);
    case Kind::kNegation:
      return -values[0];
    case Kind::kPercent:
      return values[0] / Number(100);
    case Kind::kSum:
      return values[0] + values[1];
    case Kind::kProduct:
      return values[0] * values[1];
    case Kind::kQuotient:
      return values[0] / values[1];
    case Kind::kPower: {
      // Even one that ends as a float may first have grown to the limit as a fraction.
      const int64_t exponent = std::min<int64_t>(values[1].Abs().Floor().ToInteger().value_or(0), Rational::kMaxBits);
      const int64_t bits = std::min<int64_t>(exponent * values[0].bits(), Rational::kMaxBits);
      return Spend(bits / 128) ? values[0].Power(values[1]) : Number();
    }
    case Kind::kCall:
      return Call(expression.text, values);
    default:
      return {};
  }
}

Number Evaluator::MatrixProduct(const Expression& left, const Expression& right, Point point) {
  const auto [inner, columns] = right.shape;
  const size_t row = point.entry / columns;
  const size_t column = point.entry % columns;
  Number sum(0);
  for (size_t i = 0; i < inner && Spend(1); ++i) {
    point.entry = (row * inner) + i;
    const Number factor = Evaluate(left, point);
    point.entry = (i * columns) + column;
    sum = Charged(sum + (factor * Evaluate(right, point)));
  }
  return sum;
}

Number Evaluator::Call(std::string_view name, const std::vector<Number>& arguments) {
  if (name == "factorial") return Factorial(arguments[0]);
  if (name == "binom") return Binomial(arguments[0], arguments[1]);
  if (arguments.size() == 1) return Apply(name, arguments[0]);
  Number result = arguments[0];
  for (size_t i = 1; i < arguments.size(); ++i) result = Charged(Fold(name, result, arguments[i]), 8);
  return result;
}

Number Evaluator::Factorial(const Number& n) {
  const auto count = n.ToInteger();
  if (!count) {
    return n.Apply([](const Complex& z) {
      const long double gamma = std::tgamma(z.real() + 1);
      return Complex(z.imag() == 0 && std::isnormal(gamma) ? gamma : NAN);
    });
  }
  if (*count < 0 || *count > kMostFactors || !Spend(2 * *count)) return {};
  Number product(1);
  for (int64_t factor = 2; factor <= *count; ++factor) product = product * Number(factor);
  return product;
}

Number Evaluator::Binomial(const Number& n, const Number& k) {
  auto count = k.ToInteger();
  if (!count) return Factorial(n) / (Factorial(k) * Factorial(n - k));
  if (const auto top = n.ToInteger(); top >= 0) count = std::min(*count, *top - *count);
  if (*count > kMostFactors) return {};
  Number product(*count < 0 ? 0 : 1);
  for (int64_t i = 0; i < *count && Spend(4); ++i) product = Charged(product * (n - Number(i)) / Number(i + 1));
  return product;
}

}  // namespace reins::math
