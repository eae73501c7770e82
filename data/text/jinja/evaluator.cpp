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
    Execute(root, scope, page_);
    output_.text = std::move(page_.text);
    return std::move(output_);
  }

 private:
  // Text that is being written.
  struct Sink {
    std::string text;
    Meter::Memory memory;
  };

  std::string Capture(const Node& body, const ScopePtr& scope) {
    Sink out;
    Execute(body, scope, out);
    return std::move(out.text);
  }

  // Counts a step into `node`, and gives its line to errors that have none.
  template <typename Work>
  static auto Enter(const Node& node, const Work& work) {
    try {
      const Meter::Step step;
      return work();
    } catch (const TemplateError& error) {
      if (error.line() != 0) throw;
      throw TemplateError(error.what(), node.line);
    }
  }

  // Statements.

  Flow Execute(const Node& node, const ScopePtr& scope, Sink& out) {
    return Enter(node, [&] { return ExecuteStatement(node, scope, out); });
  }

  Flow ExecuteStatement(const Node& node, const ScopePtr& scope, Sink& out) {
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
        Append(out.text, text);
        out.memory.Grow(text.size());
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

  Flow ExecuteLoop(const Node& node, const ScopePtr& scope, Sink& out) {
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
      Meter::Memory memory;  // The condition may run other loops.
      memory.Grow(kept.size() * sizeof(Value));
      std::erase_if(kept, [&](const Value& item) { return !Evaluate(condition, scope_with(item)).Truthy(); });
    }
    const Value items = Value::Sequence(std::move(kept));
    if (!items.Truthy()) return Execute(node.children[4], Inside(scope), out);

    const Value loop_name = Value::String("loop");
    for (int64_t index = 0; index < items.Length(); ++index) {
      const ScopePtr inner = scope_with(items.items()[index]);
      Set(inner->variables, loop_name, Value::Loop(items, index));
      if (ExecutePass(node.children[3], items.items()[index], inner, out) == Flow::kBreak) break;
    }
    return Flow::kNext;
  }

  Flow ExecutePass(const Node& body, const Value& item, const ScopePtr& scope, Sink& out) {
    const bool may_count = !in_watched_pass_ && &out == &page_ && item.type() == Type::kDict;
    const auto watched = may_count ? spans_.find(&item.members()) : spans_.end();
    if (watched == spans_.end()) return Execute(body, scope, out);
    const size_t begin = out.text.size();
    in_watched_pass_ = true;
    const Flow flow = Execute(body, scope, out);
    in_watched_pass_ = false;
    const TextSpan span{.begin = begin, .end = out.text.size()};
    if (span.size() > watched->second->size()) *watched->second = span;
    return flow;
  }

  void Assign(const Node& target, const Value& value, const ScopePtr& scope) {
    if (target.kind == Kind::kVariable) {
      Set(scope->variables, Value::String(target.name), value);
    } else if (target.kind == Kind::kAttribute) {
      Set(Evaluate(target.children[0], scope).namespace_members(), Value::String(target.name), value);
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
        return GetAttribute(child(0), node.name);
      case Kind::kItem: {
        const Value object = child(0);
        return GetItem(object, child(1));
      }
      case Kind::kSlice: {
        const std::array parts = {child(0), child(1), child(2), child(3)};
        return Slice(parts[0], parts[1], parts[2], parts[3]);
      }
      case Kind::kCall:
      case Kind::kFilter:
      case Kind::kTest:
        return EvaluateCall(node, scope);
      case Kind::kSign:
        return Calculate("*", Value::Int(node.name == "-" ? -1 : 1), Number(child(0)));
      case Kind::kArithmetic: {
        const Value left = child(0);
        return Calculate(node.name, left, child(1));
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

  Value LookUp(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer.get()) {
      if (const Value* value = Find(scope->variables, name)) return *value;
    }
    if (name == "namespace") return Value::Callable([this](const Arguments& given) { return MakeNamespace(given); });
    const Value global = FindGlobal(name);
    return global.defined() ? global : Value::Undefined("'" + name + "' is undefined");
  }

  Value MakeNamespace(const Arguments& arguments) {
    Dict& members = namespaces_.emplace_back(MembersFrom(arguments));
    namespace_memory_.Grow(kWorkOfStep + (members.size() * sizeof(members[0])));
    return Value::Namespace(members);
  }

  Value EvaluateCollection(const Node& node, const ScopePtr& scope) {
    List items;
    size_t bytes = 0;
    for (const Node& item : node.children) CheckSize(bytes += items.emplace_back(Evaluate(item, scope)).DeepSize());
    if (node.kind != Kind::kDict) {
      return Value::Sequence(std::move(items), node.kind == Kind::kList ? Type::kList : Type::kTuple);
    }
    Dict members;
    for (size_t i = 0; i < items.size(); i += 2) Set(members, items[i], items[i + 1]);
    return Value::Mapping(std::move(members));
  }

  bool EvaluateComparison(const Node& node, const ScopePtr& scope) {
    Value left = Evaluate(node.children[0], scope);
    for (const Node& link : std::span(node.children).subspan(1)) {
      Value right = Evaluate(link.children[0], scope);
      if (!Compare(link.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value EvaluateCall(const Node& node, const ScopePtr& scope) {
    const Value subject = Evaluate(node.children[0], scope);
    Arguments arguments;
    Meter::Memory memory;
    memory.Grow(node.children.size() * sizeof(Dict::value_type));
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind == Kind::kNamed) {
        arguments.named.emplace_back(Value::String(argument.name), Evaluate(argument.children[0], scope));
      } else {
        arguments.positional.push_back(Evaluate(argument, scope));
      }
    }
    if (node.kind == Kind::kTest) return Value::Bool(ApplyTest(node.name, subject, arguments));
    return node.kind == Kind::kCall ? subject.function()(arguments) : ApplyFilter(node.name, subject, arguments);
  }

  Output output_;
  Sink page_;
  std::unordered_map<const Dict*, TextSpan*> spans_;
  bool in_watched_pass_ = false;
  std::list<Dict> namespaces_;
  Meter::Memory namespace_memory_;
};

}  // namespace

Output Render(const Node& root, Dict variables, const List& watched, size_t max_work) {
  const Meter meter(max_work);
  return Evaluator().Run(root, std::make_shared<Scope>(Scope{.variables = std::move(variables)}), watched);
}

}  // namespace reins::jinja
