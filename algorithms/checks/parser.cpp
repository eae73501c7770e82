#include "algorithms/checks/parser.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <initializer_list>

#include "base/error.h"

namespace reins::checks {
namespace {

// A chain such as 1+1+1 makes a tree as deep as it is long, so both limits bound the stack.
constexpr size_t kMostBytes = 4096;
constexpr int kMostNesting = 64;

constexpr std::array<std::string_view, 8> kKeywords{"and", "else", "for", "if", "in", "lambda", "not", "or"};

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Moves the operands, which a braced list would copy.
template <typename... Operands>
Expression Node(Expression::Kind kind, std::vector<std::string> words, Operands... operands) {
  Expression node{.kind = kind, .words = std::move(words)};
  (node.operands.push_back(std::move(operands)), ...);
  return node;
}

Expression Constant(Value value) { return {.constant = std::move(value)}; }

// A function for each level of Python's grammar, from the loosest to the tightest.
class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Expression Whole() {
    Expression whole = Conditional();
    if (!Peek().empty()) Fail("an operator or the end");
    return whole;
  }

 private:
  // Parses one level deeper.
  Expression Nested(Expression (Parser::*level)()) {
    if (++depth_ > kMostNesting) throw Error(absl::StrCat("the check nests more than ", kMostNesting, " deep"));
    Expression inner = (this->*level)();
    --depth_;
    return inner;
  }

  Expression Inner() { return Nested(&Parser::Conditional); }

  Expression Conditional() {
    Expression value = Or();
    if (!Take("if")) return value;
    Expression condition = Or();
    Expect("else");
    return Node(Expression::kConditional, {}, std::move(value), std::move(condition), Inner());
  }

  Expression Chain(Expression::Kind kind, std::initializer_list<std::string_view> signs,
                   Expression (Parser::*operand)()) {
    Expression left = (this->*operand)();
    while (std::ranges::count(signs, Peek()) > 0) {
      std::string sign = Next();
      left = Node(kind, {std::move(sign)}, std::move(left), (this->*operand)());
    }
    return left;
  }

  Expression Or() { return Chain(Expression::kOr, {"or"}, &Parser::And); }
  Expression And() { return Chain(Expression::kAnd, {"and"}, &Parser::Not); }
  Expression Not() { return Take("not") ? Node(Expression::kNot, {}, Nested(&Parser::Not)) : Comparison(); }

  Expression Comparison() {
    constexpr std::array<std::string_view, 8> kSigns{"<", "<=", ">", ">=", "==", "!=", "in", "not"};
    Expression chain = Node(Expression::kComparison, {}, Sum());
    while (std::ranges::count(kSigns, Peek()) > 0) {
      std::string& sign = chain.words.emplace_back(Next());
      if (sign == "not") {
        Expect("in");
        sign = "not in";
      }
      chain.operands.push_back(Sum());
    }
    return std::move(chain.words.empty() ? chain.operands[0] : chain);
  }

  Expression Sum() { return Chain(Expression::kArithmetic, {"+", "-"}, &Parser::Product); }
  Expression Product() { return Chain(Expression::kArithmetic, {"*", "/", "//", "%"}, &Parser::Signed); }

  Expression Signed() {
    if (Peek() != "-" && Peek() != "+") return Power();
    const int64_t factor = Next() == "-" ? -1 : 1;
    return Node(Expression::kArithmetic, {"*"}, Constant(factor), Nested(&Parser::Signed));
  }

  Expression Power() {
    Expression base = Trailed();
    if (!Take("**")) return base;
    return Node(Expression::kArithmetic, {"**"}, std::move(base), Nested(&Parser::Signed));
  }

  Expression Trailed() {
    Expression value = Atom();
    while (true) {
      if (Take("[")) {
        value = Subscript(std::move(value));
      } else if (Take(".")) {
        value = Node(Expression::kMethod, {Name()}, std::move(value));
        Expect("(");
        Separated(")", [&] { value.operands.push_back(Inner()); });
      } else {
        return value;
      }
    }
  }

  Expression Subscript(Expression container) {
    Expression node = Node(Expression::kIndex, {}, std::move(container), Peek() == ":" ? Constant({}) : Inner());
    if (Take(":")) {
      node.kind = Expression::kSlice;
      node.operands.push_back(Peek() == "]" ? Constant({}) : Inner());
    }
    Expect("]");
    return node;
  }

  Expression Atom() {
    const std::string_view token = Peek();
    if (token == "\"" || token == "'") return Constant(Text());
    if (StartsNumber()) return Constant(Number());
    if (Take("(")) return Bracketed(")");
    if (Take("[")) return Bracketed("]");
    if (Take("None")) return Constant({});
    if (token == "True" || token == "False") return Constant(Next() == "True");
    std::string name = Name();
    return Take("(") ? Call(std::move(name)) : Node(Expression::kName, {std::move(name)});
  }

  Expression Bracketed(std::string_view close) {
    Expression list{Expression::kList};
    bool comprehension = false;
    const bool commas = Separated(close, [&] {
      Expression item = Inner();
      comprehension |= Peek() == "for";
      list.operands.push_back(Peek() == "for" ? Comprehension(std::move(item)) : std::move(item));
    });
    if (comprehension && commas) Fail("brackets around the `for` that ends");
    const bool alone = comprehension || (close == ")" && list.operands.size() == 1 && !commas);
    return std::move(alone ? list.operands[0] : list);
  }

  Expression Call(std::string function) {
    Expression call = Node(Expression::kCall, {std::move(function)});
    Separated(")", [&] {
      Expression argument = Inner();
      std::string& keyword = call.words.emplace_back();
      if (argument.kind == Expression::kName && Take("=")) {
        keyword = argument.words[0];
        argument = Inner();
      }
      call.operands.push_back(Peek() == "for" ? Comprehension(std::move(argument)) : std::move(argument));
    });
    return call;
  }

  Expression Comprehension(Expression item) {
    Expression node = Node(Expression::kComprehension, {}, std::move(item));
    Expect("for");
    do {
      node.words.push_back(Name());
    } while (Take(","));
    Expect("in");
    do {
      node.operands.push_back(Nested(&Parser::Or));
    } while (Take("if"));
    return node;
  }

  // Reads items up to and including `close`. Returns whether there was a comma.
  template <typename Item>
  bool Separated(std::string_view close, const Item& item) {
    bool commas = false;
    while (Peek() != close) {
      item();
      if (!Take(",")) break;
      commas = true;
    }
    Expect(close);
    return commas;
  }

  std::string Name() {
    const std::string_view token = Peek();
    if (token.empty() || !IsWordCharacter(token[0]) || StartsNumber() || std::ranges::count(kKeywords, token) > 0) {
      Fail("a value or a name");
    }
    return Next();
  }

  std::string Text() {
    const char quote = text_[at_++];
    std::string text;
    for (; at_ < text_.size() && text_[at_] != quote; ++at_) {
      if (text_[at_] == '\\' && std::strchr("\\'\"", At(at_ + 1)) != nullptr) ++at_;
      text += At(at_);
    }
    if (at_ >= text_.size()) Fail("a closing quote");
    ++at_;
    return text;
  }

  bool StartsNumber() const { return absl::ascii_isdigit(At(At(at_) == '.' ? at_ + 1 : at_)); }

  Value Number() {
    std::string digits;
    size_t end = at_;
    for (; IsWordCharacter(At(end)) || At(end) == '.' ||
           ((At(end) == '-' || At(end) == '+') && absl::ascii_tolower(At(end - 1)) == 'e');
         ++end) {
      if (At(end) != '_') digits += At(end);
    }
    int64_t whole = 0;
    double number = 0;
    if (!absl::SimpleAtod(digits, &number)) Fail("a number");
    at_ = end;
    return absl::SimpleAtoi(digits, &whole) ? Value(whole) : Value(number);
  }

  char At(size_t position) const { return position < text_.size() ? text_[position] : '\0'; }

  // The next word or sign, which is empty at the end.
  std::string_view Peek() {
    constexpr std::array<std::string_view, 6> kPairs{"**", "//", "<=", ">=", "==", "!="};
    while (absl::ascii_isspace(At(at_))) ++at_;
    const std::string_view rest = text_.substr(std::min(at_, text_.size()));
    if (std::ranges::count(kPairs, rest.substr(0, 2)) > 0) return rest.substr(0, 2);
    return rest.substr(0, std::max<size_t>(1, std::ranges::find_if_not(rest, IsWordCharacter) - rest.begin()));
  }

  std::string Next() {
    std::string token(Peek());
    at_ += token.size();
    return token;
  }

  bool Take(std::string_view token) {
    if (Peek() != token) return false;
    Next();
    return true;
  }

  void Expect(std::string_view token) {
    if (!Take(token)) Fail("`" + std::string(token) + "`");
  }

  [[noreturn]] void Fail(const std::string& expected) const {
    throw Error(absl::StrCat("expected ", expected, " at column ", at_ + 1));
  }

  std::string_view text_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

Expression Parse(std::string_view text) {
  if (text.size() > kMostBytes) throw Error(absl::StrCat("the check is longer than ", kMostBytes, " bytes"));
  return Parser(text).Whole();
}

}  // namespace reins::checks
