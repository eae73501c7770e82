#pragma once

// The language inside a config's strings: OmegaConf's ${...}, with NeMo RL's resolvers.

#include <functional>
#include <optional>
#include <string>

#include "base/json.h"
#include "spec/config/tree.h"

namespace reins::config {

struct ExpressionScope {
  KeyPath key;        // Whose value the text is. Relative references start here.
  std::string where;  // Begins each error message.
  std::function<Json(const KeyPath& target)> look_up;
  SizeBudget& budget;
  size_t& nesting;     // Interpolations open at this moment, through all keys.
  bool hides_secrets;  // A secret variable gives kHidden.
};

// An interpolation that is the whole text keeps its type; any other text stays text. Throws InputError.
Json Evaluate(const std::string& text, const ExpressionScope& scope);

// The target, if `value` is nothing but a reference such as ${a.b} or ${.c}, written at `key`.
std::optional<KeyPath> PlainReference(const Json& value, const KeyPath& key);

// Text that Evaluate turns into `text`.
std::string EscapeInterpolations(const std::string& text);

}  // namespace reins::config
