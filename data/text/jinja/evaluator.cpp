#include "data/text/jinja/evaluator.h"

#include <algorithm>
#include <list>
#include <unordered_map>

#include "data/text/jinja/builtins.h"
#include "data/text/jinja/error.h"
#include "data/text/jinja/operators.h"
#include "data/text/jinja/printing.h"

namespace reins::jinja {
namespace {

using Kind = Node::Kind;
using Type = Value::Type;

// Work is counted in bytes handled, so that neither many small steps nor a few huge ones run for long.
constexpr size_t kMaxWork = size_t{1} << 30U;
constexpr size_t kWorkOfStep = 64;
constexpr int kMaxDepth = 1000;

struct Scope {
  std::shared_ptr<Scope> outer;
  Dict variables;
};
using ScopePtr = std::shared_ptr<Scope>;

ScopePtr Inside(const ScopePtr& outer) { return std::make_shared<Scope>(Scope{.outer = outer}); }

enum class Flow : uint8_t { kNext, kBreak, kContinue };

class Evaluator {
 public:
  Output Run(const Node& root, const ScopePtr& scope, const List& watched) {
    output_.spans.resize(watched.size());
    for (size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].type() == Type::kDict) spans_.emplace(&watched[i].members(), &output_.spans[i]);
    }
    Execute(root, scope, output_.text);
    return std::move(output_);
  }

 private:
  std::string Capture(const Node& body, const ScopePtr& scope) {
    std::string out;
    Execute(body, scope, out);
    return out;
  }

  void Spend(size_t work) {
    work_ += work;
    if (work_ > kMaxWork) throw TemplateError("the template does too much work; look for a runaway loop");
  }

  Value Made(Value value) {
    Spend(value.ShallowSize());
    return value;
  }

  // Counts a step into `node`, and gives its line to errors that have none.
  template <typename Step>
  auto Enter(const Node& node, const Step& step) {
    try {
      Spend(kWorkOfStep);
      if (++depth_ > kMaxDepth) throw TemplateError("macros call each other too deeply");
      auto result = step();
      --depth_;
      return result;
    } catch (const TemplateError& error) {
      if (error.line() != 0) throw;
      throw TemplateError(error.what(), node.line);
    }
  }

  // Statements.

  Flow Execute(const Node& node, const ScopePtr& scope, std::string& out) {
    return Enter(node, [&] { return ExecuteStatement(node, scope, out); });
  }

  Flow ExecuteStatement(const Node& node, const ScopePtr& scope, std::string& out) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::kBlock:
        for (const Node& statement : parts) {
          if (const Flow flow = Execute(statement, scope, out); flow != Flow::kNext) return flow;
        }
        break;
      case Kind::kScope:
        return Execute(parts[0], Inside(scope), out);
      case Kind::kPrint: {
        const std::string text = ToText(Evaluate(parts[0], scope));
        Spend(text.size());
        Append(out, text);
        break;
      }
      case Kind::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (i + 1 == parts.size()) return Execute(parts[i], scope, out);
          if (Evaluate(parts[i], scope).Truthy()) return Execute(parts[i + 1], scope, out);
        }
        break;
      case Kind::kFor:
        return ExecuteLoop(node, scope, out);
      case Kind::kSet:
        Assign(parts[0], Evaluate(parts[1], scope), scope);
        break;
      case Kind::kMacro:
        DefineMacro(node, scope);
        break;
      case Kind::kBreak:
        return Flow::kBreak;
      case Kind::kContinue:
        return Flow::kContinue;
      default:
        REINS_CHECK(node.kind == Kind::kAbsent);
    }
    return Flow::kNext;
  }

  Flow ExecuteLoop(const Node& node, const ScopePtr& scope, std::string& out) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    // What one pass sets, the next does not see.
    const auto scope_with = [&](const Value& item) {
      ScopePtr inner = Inside(scope);
      Assign(target, item, inner);
      return inner;
    };
    List kept = Evaluate(node.children[1], scope).Iterate();
    if (condition.kind != Kind::kAbsent) {
      std::erase_if(kept, [&](const Value& item) { return !Evaluate(condition, scope_with(item)).Truthy(); });
    }
    const Value items = Made(Value::Sequence(std::move(kept)));
    if (!items.Truthy()) return Execute(node.children[4], Inside(scope), out);

    const Value loop_name = Value::String("loop");
    for (int64_t index = 0; index < items.Length(); ++index) {
      const ScopePtr inner = scope_with(items.items()[index]);
      Set(inner->variables, loop_name, Value::Loop(items, index));
      if (ExecutePass(node.children[3], items.items()[index], inner, out) == Flow::kBreak) break;
    }
    return Flow::kNext;
  }

  Flow ExecutePass(const Node& body, const Value& item, const ScopePtr& scope, std::string& out) {
    const bool may_count = !in_watched_pass_ && &out == &output_.text && item.type() == Type::kDict;
    const auto watched = may_count ? spans_.find(&item.members()) : spans_.end();
    if (watched == spans_.end()) return Execute(body, scope, out);
    const size_t begin = out.size();
    in_watched_pass_ = true;
    const Flow flow = Execute(body, scope, out);
    in_watched_pass_ = false;
    if (out.size() - begin > watched->second->size()) *watched->second = {.begin = begin, .end = out.size()};
    return flow;
  }

  void Assign(const Node& target, const Value& value, const ScopePtr& scope) {
    Spend(kWorkOfStep + scope->variables.size());
    if (target.kind == Kind::kVariable) {
      Set(scope->variables, Value::String(target.name), value);
    } else if (target.kind == Kind::kAttribute) {
      Set(Made(Evaluate(target.children[0], scope)).namespace_members(), Value::String(target.name), value);
    } else {
      const List items = value.Iterate();
      if (items.size() != target.children.size()) {
        throw TemplateError("cannot unpack " + std::to_string(items.size()) + " values into " +
                            std::to_string(target.children.size()) + " names");
      }
      for (size_t i = 0; i < items.size(); ++i) Assign(target.children[i], items[i], scope);
    }
  }

  void DefineMacro(const Node& macro, const ScopePtr& scope) {
    // The scope holds the macro, so the macro must not own the scope.
    const auto call = [this, &macro, home = std::weak_ptr(scope)](const Arguments& arguments) {
      if (home.expired()) throw TemplateError("the macro '" + macro.name + "' is used outside its block");
      return CallMacro(macro, arguments, Inside(home.lock()));
    };
    Set(scope->variables, Value::String(macro.name), Value::Callable(call));
  }

  Value CallMacro(const Node& macro, const Arguments& arguments, const ScopePtr& scope) {
    const auto parameters = std::span(macro.children).first(macro.children.size() - 1);
    std::vector<std::string_view> names;
    for (const Node& parameter : parameters) names.emplace_back(parameter.name);
    List values(names.size());
    arguments.BindTo(names, values);
    for (size_t i = 0; i < names.size(); ++i) {
      const bool passed = i < arguments.positional.size() || Find(arguments.named, names[i]) != nullptr;
      if (!passed) values[i] = Evaluate(parameters[i].children[0], scope);
      scope->variables.emplace_back(Value::String(parameters[i].name), values[i]);
    }
    return Value::String(Capture(macro.children.back(), scope));
  }

  // Expressions.

  Value Evaluate(const Node& node, const ScopePtr& scope) {
    return Enter(node, [&] { return EvaluateExpression(node, scope); });
  }

  Value EvaluateExpression(const Node& node, const ScopePtr& scope) {
    const auto child = [&](size_t index) { return Evaluate(node.children[index], scope); };
    switch (node.kind) {
      case Kind::kLiteral:
        return node.literal;
      case Kind::kVariable:
        return LookUp(node.name, *scope);
      case Kind::kList:
      case Kind::kTuple:
      case Kind::kDict:
        return EvaluateCollection(node, scope);
      case Kind::kAttribute:
        return GetAttribute(Searched(child(0)), node.name);
      case Kind::kItem: {
        const Value object = Searched(child(0));
        return GetItem(object, child(1));
      }
      case Kind::kSlice: {
        const std::array parts = {Searched(child(0)), child(1), child(2), child(3)};
        return Made(Slice(parts[0], parts[1], parts[2], parts[3]));
      }
      case Kind::kCall:
      case Kind::kFilter:
      case Kind::kTest:
        return EvaluateCall(node, scope);
      case Kind::kSign:
        return Calculate("*", Value::Int(node.name == "-" ? -1 : 1), Number(child(0)));
      case Kind::kArithmetic: {
        const Value left = child(0);
        return Made(Calculate(node.name, left, child(1)));
      }
      case Kind::kCompare:
        return Value::Bool(EvaluateComparison(node, scope));
      case Kind::kNot:
        return Value::Bool(!child(0).Truthy());
      case Kind::kAnd:
      case Kind::kOr: {
        const Value left = child(0);
        return left.Truthy() == (node.kind == Kind::kOr) ? left : child(1);
      }
      case Kind::kConditional:
        return child(child(0).Truthy() ? 1 : 2);
      case Kind::kCapture:
        return Value::String(Capture(node.children[0], Inside(scope)));
      default:
        REINS_CHECK(node.kind == Kind::kAbsent);
        return {};
    }
  }

  static Value Number(Value value) {
    if (!value.is_number()) value.ThrowNot("a number");
    return value;
  }

  // Finding a key or a character means a scan, but indexing a list does not.
  Value Searched(Value object) {
    if (!object.is_array()) Spend(object.ShallowSize() / (object.is_string() ? 1 : 16));
    return object;
  }

  Value LookUp(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer.get()) {
      Spend(scope->variables.size());
      if (const Value* value = Find(scope->variables, name)) return *value;
    }
    if (name == "namespace") {
      return Value::Callable(
          [this](const Arguments& given) { return Value::Namespace(namespaces_.emplace_back(MembersFrom(given))); });
    }
    const Value global = FindGlobal(name);
    return global.defined() ? global : Value::Undefined("'" + name + "' is undefined");
  }

  Value EvaluateCollection(const Node& node, const ScopePtr& scope) {
    List items;
    size_t bytes = 0;
    for (const Node& item : node.children) CheckSize(bytes += items.emplace_back(Evaluate(item, scope)).DeepSize());
    if (node.kind != Kind::kDict) {
      return Value::Sequence(std::move(items), node.kind == Kind::kList ? Type::kList : Type::kTuple);
    }
    Spend(items.size() * items.size());
    Dict members;
    for (size_t i = 0; i < items.size(); i += 2) Set(members, items[i], items[i + 1]);
    return Value::Mapping(std::move(members));
  }

  bool EvaluateComparison(const Node& node, const ScopePtr& scope) {
    Value left = Evaluate(node.children[0], scope);
    for (const Node& link : std::span(node.children).subspan(1)) {
      Value right = Evaluate(link.children[0], scope);
      Spend(link.name.ends_with("in") ? right.DeepSize() : std::min(left.DeepSize(), right.DeepSize()));
      if (!Compare(link.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value EvaluateCall(const Node& node, const ScopePtr& scope) {
    const Value subject = Evaluate(node.children[0], scope);
    Arguments arguments;
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind == Kind::kNamed) {
        arguments.named.emplace_back(Value::String(argument.name), Evaluate(argument.children[0], scope));
      } else {
        arguments.positional.push_back(Searched(Evaluate(argument, scope)));
      }
    }
    if (node.kind == Kind::kTest) return Value::Bool(ApplyTest(node.name, subject, arguments));
    if (node.kind == Kind::kCall) return Made(subject.function()(arguments));
    // Templates ask for the number of messages once for each message, and that reads none of them.
    if (node.name != "length" || subject.is_string()) Spend(subject.ShallowSize());
    return Made(ApplyFilter(node.name, subject, arguments));
  }

  Output output_;
  std::unordered_map<const Dict*, TextSpan*> spans_;
  bool in_watched_pass_ = false;
  std::list<Dict> namespaces_;
  size_t work_ = 0;
  int depth_ = 0;
};

}  // namespace

Output Render(const Node& root, Dict variables, const List& watched) {
  return Evaluator().Run(root, std::make_shared<Scope>(Scope{.variables = std::move(variables)}), watched);
}

}  // namespace reins::jinja
