#include "data/text/jinja/parser.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "data/text/jinja/error.h"
#include "data/text/jinja/lexer.h"

namespace reins::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int kMaxNesting = 100;  // Of brackets and tags.
constexpr int kMaxHeight = 500;   // Of the tree, in which a chain such as a + b + c also nests.

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  Node Run() { return Body({}, nullptr); }

 private:
  // Tokens.

  const Token& Peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }

  const Token& Next() {
    const Token& token = Peek();
    ++next_;
    return token;
  }

  bool Sees(Words words, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    const bool is_word = token.kind == Token::Kind::kName || token.kind == Token::Kind::kOperator;
    return is_word && std::ranges::find(words, token.text) != words.end();
  }

  bool Accept(std::string_view word) {
    if (!Sees({word})) return false;
    ++next_;
    return true;
  }

  [[noreturn]] void Fail(const std::string& expected) const {
    throw TemplateError("expected " + expected + " but found '" + Peek().text + "'", Peek().line);
  }

  void Expect(std::string_view word) {
    if (!Accept(word)) Fail("'" + std::string(word) + "'");
  }

  const Token& Expect(Token::Kind kind, const char* description) {
    if (Peek().kind != kind) Fail(description);
    return Next();
  }

  const Token& Name() { return Expect(Token::Kind::kName, "a name"); }
  void EndTag() { Expect(Token::Kind::kTagEnd, "the end of the tag"); }

  // Nodes.

  static void Add(Node& parent, Node child) {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > kMaxHeight) {
      throw TemplateError("an expression chains more than " + std::to_string(kMaxHeight) + " operations", parent.line);
    }
    parent.children.push_back(std::move(child));
  }

  template <typename... Children>
  static Node Make(Kind kind, const Token& token, Children... children) {
    Node node{.kind = kind, .line = token.line, .name = token.text};
    (Add(node, std::move(children)), ...);
    return node;
  }

  static Node Literal(const Token& token, Value value) {
    return {.kind = Kind::kLiteral, .line = token.line, .literal = std::move(value)};
  }

  // Every cycle of the grammar passes through here.
  template <typename Rule>
  Node Nested(const Rule& rule) {
    if (++nesting_ > kMaxNesting) {
      throw TemplateError("the template is nested more than " + std::to_string(kMaxNesting) + " deep", Peek().line);
    }
    Node node = rule();
    --nesting_;
    return node;
  }

  // Items separated by commas, up to and including `closing`.
  template <typename Item>
  void Separated(std::string_view closing, const Item& item) {
    while (!Accept(closing)) {
      item();
      if (!Sees({closing}) && !Accept(",")) Fail("',' or '" + std::string(closing) + "'");
    }
  }

  // Expressions, from the loosest binding to the tightest.

  Node TupleOf(Node (Parser::*item)()) {
    Node first = (this->*item)();
    if (!Sees({","})) return first;
    Node tuple = Make(Kind::kTuple, Peek(), std::move(first));
    while (Accept(",") && !Sees({")", "in", "="}) && Peek().kind != Token::Kind::kTagEnd) Add(tuple, (this->*item)());
    return tuple;
  }

  Node Expression() {
    return Nested([&] {
      Node node = Or();
      while (Sees({"if"})) {
        node = Make(Kind::kConditional, Next(), std::move(node));
        Add(node, Or());
        std::swap(node.children[0], node.children[1]);
        Add(node, Accept("else") ? Expression() : Node());
      }
      return node;
    });
  }

  Node Chain(Kind kind, Words operators, Node (Parser::*operand)()) {
    Node node = (this->*operand)();
    while (Sees(operators)) {
      node = Make(kind, Next(), std::move(node));
      Add(node, (this->*operand)());
    }
    return node;
  }

  Node Or() { return Chain(Kind::kOr, {"or"}, &Parser::And); }
  Node And() { return Chain(Kind::kAnd, {"and"}, &Parser::Not); }

  Node Not() {
    if (!Sees({"not"})) return Comparison();
    const Token& word = Next();
    return Make(Kind::kNot, word, Nested([&] { return Not(); }));
  }

  Node Comparison() {
    Node node = Sum();
    for (bool first = true; Sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (Sees({"not"}) && Sees({"in"}, 1));) {
      if (std::exchange(first, false)) node = Make(Kind::kCompare, Peek(), std::move(node));
      Node link = Make(Kind::kNamed, Next());
      if (link.name == "not") link.name += " " + Next().text;
      Add(link, Sum());
      Add(node, std::move(link));
    }
    return node;
  }

  Node Sum() { return Chain(Kind::kArithmetic, {"+", "-"}, &Parser::Concatenation); }
  Node Concatenation() { return Chain(Kind::kArithmetic, {"~"}, &Parser::Product); }
  Node Product() { return Chain(Kind::kArithmetic, {"*", "/", "//", "%"}, &Parser::Power); }
  Node Power() { return Chain(Kind::kArithmetic, {"**"}, &Parser::Filtered); }

  Node Filtered() {
    Node node = Signed();
    while (Sees({"|", "is"})) node = Next().text == "|" ? Filter(std::move(node)) : Test(std::move(node));
    return node;
  }

  Node Filter(Node value) {
    Node filter = Make(Kind::kFilter, Name(), std::move(value));
    if (Accept("(")) AddArguments(filter);
    return filter;
  }

  Node Test(Node value) {
    const bool negated = Accept("not");
    const Token& name = Name();
    Node test = Make(Kind::kTest, name, std::move(value));
    const bool sees_operand = Peek().kind != Token::Kind::kOperator && Peek().kind != Token::Kind::kTagEnd;
    if (Accept("(")) {
      AddArguments(test);
    } else if (Sees({"[", "{"}) || (sees_operand && !Sees({"else", "or", "and"}))) {
      Add(test, Postfix());
    }
    return negated ? Make(Kind::kNot, name, std::move(test)) : std::move(test);
  }

  void AddArguments(Node& call) {
    Separated(")", [&] {
      if (!Sees({"="}, 1)) return Add(call, Expression());
      const Token& name = Name();
      Expect("=");
      Add(call, Make(Kind::kNamed, name, Expression()));
    });
  }

  Node Signed() {
    if (!Sees({"-", "+"})) return Postfix();
    const Token& sign = Next();
    return Make(Kind::kSign, sign, Nested([&] { return Signed(); }));
  }

  Node Postfix() {
    Node node = Primary();
    while (Sees({".", "[", "("})) {
      const Token& opening = Next();
      if (opening.text == "(") {
        node = Make(Kind::kCall, opening, std::move(node));
        AddArguments(node);
      } else if (opening.text == "[") {
        node = Subscript(Make(Kind::kItem, opening, std::move(node)));
      } else if (Peek().kind == Token::Kind::kInteger) {
        node = Make(Kind::kItem, opening, std::move(node), Primary());
      } else {
        node = Make(Kind::kAttribute, Name(), std::move(node));
      }
    }
    return node;
  }

  Node Subscript(Node node) {
    Add(node, Sees({":"}) ? Node() : Expression());
    if (Sees({":"})) {
      node.kind = Kind::kSlice;
      while (node.children.size() < 4) Add(node, Accept(":") && !Sees({":", "]"}) ? Expression() : Node());
    }
    Expect("]");
    return node;
  }

  Node Primary() {
    const Token& token = Peek();
    if (Sees({"true", "True", "false", "False"})) return Literal(token, Value::Bool(Next().text.ends_with("rue")));
    if (Sees({"none", "None"})) return Literal(Next(), Value::None());
    if (token.kind == Token::Kind::kName) return Make(Kind::kVariable, Next());
    if (token.kind == Token::Kind::kInteger || token.kind == Token::Kind::kFloat) return Number(Next());
    if (token.kind != Token::Kind::kString) return Bracketed();
    std::string text;
    while (Peek().kind == Token::Kind::kString) text += Next().text;
    return Literal(token, Value::String(std::move(text)));
  }

  static Node Number(const Token& token) {
    if (int64_t value = 0; absl::SimpleAtoi(token.text, &value)) return Literal(token, Value::Int(value));
    if (double value = 0; token.kind == Token::Kind::kFloat && absl::SimpleAtod(token.text, &value)) {
      return Literal(token, Value::Float(value));
    }
    throw TemplateError("the integer " + token.text + " does not fit in 64 bits", token.line);
  }

  Node Bracketed() {
    Node node = Make(Kind::kTuple, Peek());
    if (Accept("(")) {
      if (!Sees({")"})) node = TupleOf(&Parser::Expression);
      Expect(")");
    } else if (Accept("[")) {
      node.kind = Kind::kList;
      Separated("]", [&] { Add(node, Expression()); });
    } else if (Accept("{")) {
      node.kind = Kind::kDict;
      Separated("}", [&] {
        Add(node, Expression());
        Expect(":");
        Add(node, Expression());
      });
    } else {
      Fail("an expression");
    }
    return node;
  }

  // Statements.

  // Stops before a tag's word that is one of `endings`, the last of which closes `opening`.
  Node Body(Words endings, const Token* opening) {
    Node block = Make(Kind::kBlock, Peek());
    while (Peek().kind != Token::Kind::kEnd) {
      const Token& token = Next();
      if (token.kind == Token::Kind::kStatementBegin && Sees(endings)) return block;
      if (token.kind == Token::Kind::kText) {
        Add(block, {.kind = Kind::kPrint, .line = token.line, .children = {Literal(token, Value::String(token.text))}});
        continue;
      }
      Add(block, token.kind == Token::Kind::kPrintBegin ? Make(Kind::kPrint, token, TupleOf(&Parser::Expression))
                                                        : Nested([&] { return Statement(); }));
      EndTag();
    }
    if (opening == nullptr) return block;
    throw TemplateError("'" + opening->text + "' is never closed with 'end" + opening->text + "'", opening->line);
  }

  Node Branch(Words endings, const Token& opening) {
    EndTag();
    return Body(endings, &opening);
  }

  // The body of a tag that has one branch, and the word that closes it. A loop outside cannot be left from within.
  Node SealedBody(const Token& opening) {
    const bool in_loop = std::exchange(in_loop_, false);
    Node body = Branch({"end" + opening.text}, opening);
    Next();
    in_loop_ = in_loop;
    return body;
  }

  // Leaves the end of the last tag to the caller.
  Node Statement() {
    const Token& word = Name();
    if (word.text == "if") return If(word);
    if (word.text == "for") return For(word);
    if (word.text == "set") return SetStatement(word);
    if (word.text == "macro") return Macro(word);
    if (word.text == "with") return With(word);
    if (word.text == "filter") return Make(Kind::kPrint, word, Captured(word, Filter(Node())));
    // Marks the assistant's text for Transformers' masks, and changes no output.
    if (word.text == "generation") return Make(Kind::kScope, word, SealedBody(word));
    if (word.text == "break" || word.text == "continue") {
      if (!in_loop_) throw TemplateError("'" + word.text + "' is outside a loop", word.line);
      return Make(word.text == "break" ? Kind::kBreak : Kind::kContinue, word);
    }
    const bool stray = word.text.starts_with("end") || word.text == "else" || word.text == "elif";
    throw TemplateError("the tag '" + word.text + (stray ? "' is out of place" : "' is not implemented"), word.line);
  }

  Node If(const Token& word) {
    Node node = Make(Kind::kIf, word);
    do {
      Add(node, TupleOf(&Parser::Or));
      Add(node, Branch({"elif", "else", "endif"}, word));
    } while (Accept("elif"));
    if (Accept("else")) Add(node, Branch({"endif"}, word));
    Next();
    return node;
  }

  Node Target() {
    if (!Accept("(")) return Make(Kind::kVariable, Name());
    Node target = Nested([&] { return TupleOf(&Parser::Target); });
    Expect(")");
    return target;
  }

  Node For(const Token& word) {
    Node node = Make(Kind::kFor, word, TupleOf(&Parser::Target));
    Expect("in");
    Add(node, TupleOf(&Parser::Or));
    Add(node, Accept("if") ? Expression() : Node());
    if (Sees({"recursive"})) throw TemplateError("recursive loops are not implemented", word.line);
    const bool in_loop = std::exchange(in_loop_, true);
    Add(node, Branch({"else", "endfor"}, word));
    in_loop_ = in_loop;
    Add(node, Accept("else") ? Branch({"endfor"}, word) : Node());
    Next();
    return node;
  }

  // Reads the rest of a pipeline of filters, and then the body that feeds it.
  Node Captured(const Token& word, Node pipeline) {
    while (Accept("|")) pipeline = Filter(std::move(pipeline));
    Node body = Make(Kind::kCapture, word, SealedBody(word));
    Node* input = &pipeline;
    for (; input->kind != Kind::kAbsent; input = input->children.data()) input->height += body.height;
    *input = std::move(body);
    return pipeline;
  }

  Node SetStatement(const Token& word) {
    Node target = TupleOf(&Parser::Target);
    if (Accept(".")) target = Make(Kind::kAttribute, Name(), std::move(target));
    return Make(Kind::kSet, word, std::move(target),
                Accept("=") ? TupleOf(&Parser::Expression) : Captured(word, Node()));
  }

  Node With(const Token& word) {
    Node targets = Make(Kind::kTuple, word);
    Node values = Make(Kind::kTuple, word);
    while (Peek().kind != Token::Kind::kTagEnd) {
      if (!targets.children.empty()) Expect(",");
      Add(targets, Target());
      Expect("=");
      Add(values, Expression());
    }
    Node assignment = Make(Kind::kSet, word, std::move(targets), std::move(values));
    return Make(Kind::kScope, word, Make(Kind::kBlock, word, std::move(assignment), SealedBody(word)));
  }

  Node Macro(const Token& word) {
    Node macro = Make(Kind::kMacro, Name());
    Expect("(");
    Separated(")", [&] {
      const Token& name = Name();
      Add(macro, Make(Kind::kNamed, name, Accept("=") ? Expression() : Node()));
    });
    Add(macro, SealedBody(word));
    return macro;
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node Parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) throw TemplateError("the template is larger than 1 MiB");
  return Parser(Lex(source)).Run();
}

}  // namespace reins::jinja
