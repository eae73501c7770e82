#include "environments/math/parser.h"

#include <algorithm>
#include <utility>

#include "environments/math/lexer.h"
#include "environments/math/scan.h"

namespace reins::math {
namespace {

using Kind = Expression::Kind;
using List = std::vector<Expression>;

constexpr std::string_view kBigOperators = " \\sum \\prod \\int \\lim ";

constexpr int kMaxNesting = 50;
constexpr int kMaxHeight = 250;  // A sum or product is as high as it has terms.

template <typename... Operands>
List ListOf(Operands... operands) {
  List list;
  (list.push_back(std::move(operands)), ...);
  return list;
}

Expression Node(Kind kind, List operands, std::string text = "") {
  int height = 0;
  for (const Expression& operand : operands) height = std::max(height, operand.height + 1);
  return {.kind = kind, .text = std::move(text), .operands = std::move(operands), .height = height};
}

Expression Numeral(std::string digits) { return {.kind = Kind::kNumeral, .text = std::move(digits)}; }

// Of the result. Nothing if the operation is not one that such matrices have.
std::optional<Expression::Shape> ShapeOf(Kind kind, const List& operands) {
  if (std::ranges::all_of(operands, &Expression::IsScalar)) return Expression::Shape{};
  const Expression::Shape left = operands.front().shape;
  const Expression::Shape right = operands.back().shape;
  if (kind == Kind::kNegation || (kind == Kind::kSum && left == right)) return left;
  if (kind == Kind::kTranspose) return Expression::Shape{left.columns, left.rows};
  if ((kind == Kind::kProduct || kind == Kind::kQuotient) && right.rows == 0) return left;
  if (kind == Kind::kProduct && left.rows == 0) return right;
  if (kind == Kind::kProduct && left.columns == right.rows) return Expression::Shape{left.rows, right.columns};
  return std::nullopt;
}

// Recursive descent, from the loosest binding to the tightest. A failure skips to the end, which ends every loop.
class Parser {
 public:
  // `upper` chooses the sign that \pm stands for.
  Parser(std::vector<Token> tokens, bool upper) : tokens_(std::move(tokens)), upper_(upper) {}

  std::optional<Expression> Run() {
    Expression answer = Collect(Items());
    if (failed_ || Peek().kind != Token::Kind::kEnd) return std::nullopt;
    return answer;
  }

 private:
  const Token& Peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  bool Sees(std::string_view mark, size_t ahead = 0) const {
    return Peek(ahead).kind == Token::Kind::kMark && Peek(ahead).text == mark;
  }
  bool SeesOneOf(std::string_view marks) const {
    return Peek().kind == Token::Kind::kMark && IsListed(Peek().text, marks);
  }
  bool Accept(std::string_view mark) {
    const bool seen = Sees(mark);
    next_ += static_cast<size_t>(seen);
    return seen;
  }
  void Expect(std::string_view mark) {
    if (!Accept(mark)) Fail();
  }
  std::string TakeText() { return Peek().kind == Token::Kind::kEnd ? "" : tokens_[next_++].text; }
  Expression Fail() {
    failed_ = true;
    next_ = tokens_.size() - 1;
    return Numeral("0");
  }

  Expression Checked(Expression node) { return node.height > kMaxHeight ? Fail() : std::move(node); }

  Expression Arithmetic(Kind kind, List operands, std::string text = "") {
    for (Expression& operand : operands) {
      if (operand.kind == Kind::kSet && operand.operands.size() == 1) {  // As in 2\{x + 1\}.
        Expression inside = std::move(operand.operands[0]);
        operand = std::move(inside);
      }
      if (!operand.IsArithmetic()) return Fail();
    }
    const std::optional<Expression::Shape> shape = ShapeOf(kind, operands);
    if (!shape) return Fail();
    Expression node = Node(kind, std::move(operands), std::move(text));
    node.shape = *shape;
    return Checked(std::move(node));
  }
  Expression Binary(Kind kind, Expression left, Expression right) {
    return Arithmetic(kind, ListOf(std::move(left), std::move(right)));
  }
  Expression Negate(Expression operand) { return Arithmetic(Kind::kNegation, ListOf(std::move(operand))); }
  template <typename... Operands>
  Expression Call(std::string name, Operands... operands) {
    return Arithmetic(Kind::kCall, ListOf(std::move(operands)...), std::move(name));
  }

  // "x = 1, 2" gives x two values.
  Expression Collect(List items) {
    if (items.size() == 1) return std::move(items[0]);
    const auto relations = std::ranges::count(items, Kind::kRelation, &Expression::kind);
    if (relations > 1 || !items[0].IsAssignment()) return Checked(Node(Kind::kSet, std::move(items)));
    List sides = std::move(items[0].operands);
    items[0] = std::move(sides.back());
    return Checked(Node(Kind::kRelation, ListOf(std::move(sides[0]), Node(Kind::kSet, std::move(items))), "="));
  }

  // "1, 2; 3, 4" is two tuples.
  List Items() {
    std::vector<List> groups(1);
    while (true) {
      groups.back().push_back(Relation());
      if (Accept(";")) {
        groups.emplace_back();
      } else if (!Accept(",")) {
        break;
      }
    }
    if (groups.size() == 1) return std::move(groups[0]);
    List items;
    for (List& group : groups) {
      items.push_back(group.size() == 1 ? std::move(group[0]) : Node(Kind::kTuple, std::move(group), "()"));
    }
    return items;
  }

  std::optional<Expression::Sign> AcceptSign() {
    if (Accept("=") || Accept("\\in")) return Expression::kEqual;
    if (Accept("<")) return Expression::kLess;
    if (Accept(">")) return Expression::kGreater;
    if (Accept("\\le")) return Expression::kAtMost;
    if (Accept("\\ge")) return Expression::kAtLeast;
    if (Accept("\\ne")) return Expression::kUnequal;
    return std::nullopt;
  }

  Expression Relation() {
    List sides = ListOf(Sets());
    std::string signs;
    while (true) {
      if (const auto sign = AcceptSign()) {
        signs.push_back(*sign);
        sides.push_back(Sets());
      } else if (Accept("\\approx")) {
        // An estimate counts only where no exact value comes before it.
        Expression estimate = Sets();
        if (sides.size() == 1 && sides[0].HasOnlyNames()) sides[0] = std::move(estimate);
      } else {
        return signs.empty() ? std::move(sides[0]) : Checked(Node(Kind::kRelation, std::move(sides), signs));
      }
    }
  }

  Expression Sets(Kind kind = Kind::kDifference) {
    const auto operand = [&] {
      if (kind == Kind::kIntersection) return Sum();
      return Sets(kind == Kind::kDifference ? Kind::kUnion : Kind::kIntersection);
    };
    const std::string_view mark = kind == Kind::kDifference ? "\\setminus" : (kind == Kind::kUnion ? "\\cup" : "\\cap");
    Expression first = operand();
    if (!Sees(mark)) return first;
    List operands = ListOf(std::move(first));
    while (Accept(mark)) operands.push_back(operand());
    return Checked(Node(kind, std::move(operands)));
  }

  bool SeesSign() const { return SeesOneOf(" + - \\pm \\mp "); }

  // Whether the signs that come next amount to a minus.
  bool TakeSigns() {
    bool negative = false;
    while (SeesSign()) {
      const std::string sign = TakeText();
      negative ^= sign == "-" || sign == (upper_ ? "\\mp" : "\\pm");
    }
    return negative;
  }

  Expression Sum() {
    Expression sum = Product();
    while (SeesSign()) sum = Binary(Kind::kSum, std::move(sum), Product());
    return sum;
  }

  Expression Product() {
    Expression product = Term();
    while (SeesOneOf(" * / : \\mod ")) {
      const std::string mark = TakeText();
      product = mark == "\\mod" ? Call("mod", std::move(product), Term())
                                : Binary(mark == "*" ? Kind::kProduct : Kind::kQuotient, std::move(product), Term());
    }
    return product;
  }

  bool SeesFactor() const {
    if (Peek().kind != Token::Kind::kMark) return Peek().kind != Token::Kind::kEnd;
    return SeesOneOf(" ( [ { \\{ \\frac \\sqrt \\binom \\lfloor \\lceil \\begin \\determinant \\infty ") ||
           SeesOneOf(kBigOperators) || (Sees("|") && !in_bars_);
  }

  // Factors side by side, which bind more tightly than a slash: 1/2x is 1/(2x).
  Expression Term(bool is_argument = false) {
    const bool negative = TakeSigns();
    Expression term = Factor();
    while (SeesFactor() && !(is_argument && Peek().kind == Token::Kind::kFunction)) {
      const bool after_whole = term.IsWholeNumeral() && Sees("\\frac");
      Expression factor = Factor();
      const bool mixed = after_whole && factor.kind == Kind::kQuotient &&
                         std::ranges::all_of(factor.operands, &Expression::IsWholeNumeral) && !SeesFactor();
      term = Binary(mixed ? Kind::kSum : Kind::kProduct, std::move(term), std::move(factor));
    }
    if (Accept("%")) term = Arithmetic(Kind::kPercent, ListOf(std::move(term)));
    return negative ? Negate(std::move(term)) : std::move(term);
  }

  Expression Factor() {
    Expression factor = Primary();
    while (SeesOneOf(" ^ ! ")) {
      if (TakeText() == "!") {
        factor = Call("factorial", std::move(factor));
      } else if (Expression exponent = Exponent(); !factor.IsScalar() && exponent.text == "t") {
        factor = Arithmetic(Kind::kTranspose, ListOf(std::move(factor)));
      } else {
        factor = Binary(Kind::kPower, std::move(factor), std::move(exponent));
      }
    }
    return factor;
  }

  // 2^3^2 is 2^9.
  Expression Exponent() {
    return Nested([&] {
      const bool negative = TakeSigns();
      Expression exponent = Primary();
      if (Accept("^")) exponent = Binary(Kind::kPower, std::move(exponent), Exponent());
      return negative ? Negate(std::move(exponent)) : std::move(exponent);
    });
  }

  // Every cycle of calls passes through here.
  template <typename Read>
  Expression Nested(Read read) {
    if (nesting_ == kMaxNesting) return Fail();
    ++nesting_;
    const bool in_bars = std::exchange(in_bars_, in_bars_ && !SeesOneOf(" ( [ { \\{ "));
    Expression inside = read();
    in_bars_ = in_bars;
    --nesting_;
    return inside;
  }

  Expression Primary() {
    return Nested([&] {
      const Token::Kind kind = Peek().kind;
      std::string text = TakeText();
      if (kind == Token::Kind::kNumeral) return Number(text);
      if (kind == Token::Kind::kSymbol) return Symbol(std::move(text));
      return kind == Token::Kind::kFunction ? Function(std::move(text)) : Construct(text);
    });
  }

  std::string Subscript() {
    if (!Accept("_")) return "";
    std::string text = "_";
    if (!Accept("{")) return text + TakeText();
    for (int depth = 1; Peek().kind != Token::Kind::kEnd; text += TakeText()) {
      depth += static_cast<int>(Sees("{")) - static_cast<int>(Sees("}"));
      if (depth == 0) break;
    }
    Expect("}");
    return text;
  }

  Expression Number(const std::string& text) {
    Subscript();  // A base, which the question has fixed.
    const size_t mark = text.find('e');
    if (mark == kNowhere) return Numeral(text);
    Expression exponent = Numeral(std::string(DropFront(From(text, mark + 1), "+-")));
    if (text[mark + 1] == '-') exponent = Negate(std::move(exponent));
    return Binary(Kind::kProduct, Numeral(text.substr(0, mark)),
                  Binary(Kind::kPower, Numeral("10"), std::move(exponent)));
  }

  // f(x) and f(x, y) are calls, and x(x + 1) is a product.
  Expression Symbol(std::string name) {
    name += Subscript();
    Expression symbol{.kind = Kind::kSymbol, .text = name};
    if (!Sees("(") || IsConstant(symbol)) return symbol;
    if (Peek(1).kind == Token::Kind::kMark || !(Sees(")", 2) || Sees(",", 2))) return symbol;
    List operands = Arguments();
    operands.insert(operands.begin(), std::move(symbol));
    return Arithmetic(Kind::kCall, std::move(operands), "unknown");
  }

  List Arguments() {
    const bool in_bars = std::exchange(in_bars_, false);
    Expect("(");
    List arguments = Items();
    Expect(")");
    in_bars_ = in_bars;
    return arguments;
  }

  Expression Function(std::string name) {
    std::optional<Expression> power;
    std::optional<Expression> base;
    if (Accept("^")) power = Argument();
    if (name == "log" && Accept("_")) base = Sees("(", 1) ? Primary() : Argument();
    if (!power && Accept("^")) power = Argument();
    if (power == Node(Kind::kNegation, ListOf(Numeral("1"))) &&
        IsListed(name, " sin cos tan cot sec csc sinh cosh tanh ")) {
      name.insert(0, "arc");
      power.reset();
    }
    List operands;
    if (Sees("(")) {
      operands = Arguments();
    } else {
      operands.push_back(Term(/*is_argument=*/true));
      if (Peek(1).kind != Token::Kind::kFunction && Accept("/")) {
        operands[0] = Binary(Kind::kQuotient, std::move(operands[0]), Term(/*is_argument=*/true));
      }
    }
    if (operands.size() > 1 && !IsListed(name, " gcd lcm max min ")) return Fail();
    Expression call = Arithmetic(Kind::kCall, std::move(operands), name == "log" ? "ln" : name);
    if (name == "log") call = Binary(Kind::kQuotient, std::move(call), Call("ln", base.value_or(Numeral("10"))));
    return power ? Binary(Kind::kPower, std::move(call), std::move(*power)) : std::move(call);
  }

  // Of a command: without braces it is one character, as in \frac12.
  Expression Argument() {
    if (Peek().kind == Token::Kind::kSymbol) return {.kind = Kind::kSymbol, .text = TakeText()};
    std::string& digits = tokens_[next_].text;
    if (Peek().kind != Token::Kind::kNumeral || !IsDigit(digits[0]) || !IsDigit(At(digits, 1))) return Primary();
    Expression digit = Numeral(digits.substr(0, 1));
    digits.erase(0, 1);
    return digit;
  }

  Expression Until(std::string_view closing) {
    Expression inside = Sum();
    Expect(closing);
    return inside;
  }

  Expression Construct(const std::string& mark) {
    if (mark == "(" || mark == "[") return Bracketed(mark);
    if (mark == "{") return Braced();
    if (mark == "\\{") return Set();
    if (mark == "\\frac" || mark == "\\binom") {
      const bool braced = Sees("{");
      Expression top = Argument();
      Expression bottom = braced || Peek().kind != Token::Kind::kNumeral ? Argument() : Primary();
      return mark == "\\frac" ? Binary(Kind::kQuotient, std::move(top), std::move(bottom))
                              : Call("binom", std::move(top), std::move(bottom));
    }
    if (mark == "\\sqrt") {
      Expression exponent = Binary(Kind::kQuotient, Numeral("1"), Accept("[") ? Until("]") : Numeral("2"));
      return Binary(Kind::kPower, Argument(), std::move(exponent));
    }
    if (mark == "|") {
      in_bars_ = true;
      return Call("abs", Until("|"));
    }
    if (mark == "\\lfloor") return Call("floor", Until("\\rfloor"));
    if (mark == "\\lceil") return Call("ceil", Until("\\rceil"));
    if (mark == "\\begin") return Matrix();
    if (mark == "\\determinant") return Node(Kind::kUnworked, Matrix().operands, mark);
    if (IsListed(mark, kBigOperators)) {
      std::string name = mark + Subscript();
      List operands = Accept("^") ? ListOf(Argument()) : List();
      operands.push_back(Product());
      return Arithmetic(Kind::kUnworked, std::move(operands), std::move(name));
    }
    if (mark == "\\emptyset") return Node(Kind::kSet, {});
    const Expression infinity{.kind = Kind::kInfinity};
    if (mark == "\\reals") return Node(Kind::kTuple, ListOf(Negate(infinity), infinity), "()");
    return mark == "\\infty" ? infinity : Fail();
  }

  Expression Bracketed(const std::string& opening) {
    List items = Items();
    if (!SeesOneOf(" ) ] ")) return Fail();
    const std::string brackets = opening + TakeText();
    if (items.size() != 2 && brackets != "()" && brackets != "[]") return Fail();
    return items.size() == 1 ? std::move(items[0]) : Checked(Node(Kind::kTuple, std::move(items), brackets));
  }

  Expression Braced() {
    Expression inside = Collect(Items());
    if (Accept("\\choose")) return Call("binom", std::move(inside), Until("}"));
    if (Accept("\\over")) return Binary(Kind::kQuotient, std::move(inside), Until("}"));
    Expect("}");
    return inside;
  }

  Expression Set() {
    List items = Sees("\\}") ? List() : Items();
    Expect("\\}");
    return Checked(Node(Kind::kSet, std::move(items)));
  }

  Expression Matrix() {
    List entries;
    Expression::Shape shape;
    do {
      do {
        entries.push_back(Sum());
      } while (Accept("&"));
      if (++shape.rows == 1) shape.columns = entries.size();
      if (entries.size() != shape.rows * shape.columns) return Fail();
    } while (Accept("\\\\") && !Sees("\\end"));
    Expect("\\end");
    Expression matrix = Arithmetic(Kind::kMatrix, std::move(entries));
    matrix.shape = shape;
    return matrix;
  }

  std::vector<Token> tokens_;
  bool upper_;
  size_t next_ = 0;
  int nesting_ = 0;
  bool in_bars_ = false;  // Where a bar closes an absolute value, and cannot open another.
  bool failed_ = false;
};

}  // namespace

std::optional<Expression> Parse(std::string_view latex) {
  if (latex.size() > kMaxAnswerBytes) return std::nullopt;
  if (!latex.empty() && std::ranges::all_of(latex, IsDigit)) return Numeral(std::string(latex));  // Most answers.
  std::vector<Token> tokens = Tokenize(latex);
  const auto has_two_signs = [](const Token& token) { return token.text == "\\pm" || token.text == "\\mp"; };
  if (std::ranges::none_of(tokens, has_two_signs)) return Parser(std::move(tokens), true).Run();

  std::optional<Expression> upper = Parser(tokens, true).Run();
  std::optional<Expression> lower = Parser(std::move(tokens), false).Run();
  if (!upper || !lower) return std::nullopt;
  if (!upper->IsAssignment()) return Gather(ListOf(std::move(*upper), std::move(*lower)));
  return Node(Kind::kRelation, ListOf(upper->operands[0], Gather(ListOf(upper->Result(), lower->Result()))), "=");
}

Expression Gather(std::vector<Expression> answers) {
  List members;
  for (Expression& answer : answers) {
    if (answer.kind == Kind::kSet) {
      std::ranges::move(answer.operands, std::back_inserter(members));
    } else {
      members.push_back(std::move(answer));
    }
  }
  return Node(Kind::kSet, std::move(members));
}

Expression AsPercent(Expression number) {
  return number.IsScalar() ? Node(Kind::kPercent, ListOf(std::move(number))) : std::move(number);
}

}  // namespace reins::math
