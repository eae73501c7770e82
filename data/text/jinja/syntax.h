#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/text/jinja/value.h"

namespace reins::jinja {

// A node of a parsed template. Comments give what `name` and `children` hold; a child in brackets may be kAbsent.
struct Node {
  enum class Kind : uint8_t {
    kAbsent,

    // Expressions.
    kLiteral,
    kVariable,     // name
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, key, value...
    kAttribute,    // name; object
    kItem,         // object, key
    kSlice,        // object, [start], [stop], [step]
    kCall,         // function, arguments...
    kFilter,       // name; value, arguments...
    kTest,         // name; value, arguments...
    kNamed,        // name; [value]. An argument by name, a macro's parameter, or a link of kCompare
    kSign,         // + or -; number
    kArithmetic,   // operator; left, right
    kCompare,      // first, then a kNamed with the operator for each further operand
    kNot,          // operand
    kAnd,          // left, right
    kOr,           // left, right
    kConditional,  // condition, then, [else]
    kCapture,      // body, whose output is the value

    // Statements.
    kBlock,  // statements...
    kScope,  // body, which runs with variables of its own
    kPrint,  // value
    kIf,     // condition, body, condition, body..., and the else body if there is one
    kFor,    // target, items, [condition], body, [else body]
    kSet,    // target, value. A target is a kVariable, a kTuple of targets, or a kAttribute of a namespace
    kMacro,  // name; parameters..., body
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kAbsent;
  int line = 0;
  int height = 0;
  std::string name;
  Value literal;
  std::vector<Node> children;
};

}  // namespace reins::jinja
