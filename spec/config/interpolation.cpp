#include "spec/config/interpolation.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <utf8proc.h>

#include "base/error.h"
#include "spec/config/expression.h"
#include "spec/config/redaction.h"

namespace reins::config {
namespace {

bool Interpolates(const Json& node) {
  return node.is_string() && node.get_ref<const std::string&>().find("${") != std::string::npos;
}

// What keeps text from being saved as it is. yaml-cpp would write U+FFFD in place of a noncharacter.
std::optional<std::string> FindFlaw(std::string_view text) {
  while (!text.empty()) {
    int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    if (size < 0) return "is not UTF-8; save the file as UTF-8";
    if ((code & 0xFFFE) == 0xFFFE || (code >= 0xFDD0 && code <= 0xFDEF)) {
      return absl::StrFormat("holds U+%04X, which is not a character; remove it", code);
    }
    text.remove_prefix(size);
  }
  return std::nullopt;
}

// An interpolation may give a map or a list.
std::optional<std::string> FindFlawIn(const Json& value) {
  if (value.is_string()) return FindFlaw(value.get_ref<const std::string&>());
  if (value.is_primitive()) return std::nullopt;
  for (const auto& [name, child] : value.items()) {
    if (auto flaw = FindFlaw(name)) return flaw;
    if (auto flaw = FindFlawIn(child)) return flaw;
  }
  return std::nullopt;
}

// The deepest node on the way to a key, the path to it, and what remains of the key.
struct Descent {
  const Json* node;
  KeyPath reached;
  KeyPath rest;
};

Descent Descend(const Json& root, const KeyPath& key) {
  const Json* node = &root;
  auto name = key.begin();
  for (; name != key.end() && Child(*node, *name) != nullptr; ++name) node = Child(*node, *name);
  return {.node = node, .reached = KeyPath(key.begin(), name), .rest = KeyPath(name, key.end())};
}

}  // namespace

KeyPath FollowReferences(const Json& root, KeyPath key) {
  // A cycle only runs out of hops here. Resolving its keys reports it.
  for (size_t hop = 0; hop < kMostDepth; ++hop) {
    const Descent descent = Descend(root, key);
    const std::optional<KeyPath> target = PlainReference(*descent.node, descent.reached);
    if (!target || target->size() > kMostDepth) break;
    key = *target;
    key.insert(key.end(), descent.rest.begin(), descent.rest.end());
  }
  return key;
}

Interpolator::Interpolator(const Json& root, std::function<std::string(const KeyPath&)> name_key, SizeBudget& budget,
                           bool hides_secrets)
    : root_(root), name_key_(std::move(name_key)), budget_(budget), hides_secrets_(hides_secrets) {}

Json Interpolator::Resolve(const KeyPath& key) { return LookUp(key, key); }

Json Interpolator::ResolveNode(const Json& node, const KeyPath& key) {
  if (node == "???") throw ConfigError(name_key_(key), "it is ??? and needs a value, as in " + JoinKey(key) + "=VALUE");
  if (node.is_primitive()) {
    const Json& value = Interpolates(node) ? ResolveText(node, key) : node;
    if (const auto flaw = FindFlawIn(value)) throw ConfigError(name_key_(key), "its text " + *flaw);
    return hides_secrets_ ? HideSecretKeys(value, key) : value;
  }
  Json resolved(node.type());
  for (const auto& [name, child] : node.items()) {
    if (node.is_array()) {
      resolved.push_back(ResolveNode(child, Below(key, name)));
    } else if (const auto flaw = FindFlaw(name)) {
      throw ConfigError(name_key_(Below(key, name)), "the key " + *flaw);
    } else {
      resolved[name] = ResolveNode(child, Below(key, name));
    }
  }
  return resolved;
}

const Json& Interpolator::ResolveText(const Json& node, const KeyPath& key) {
  if (const auto found = finished_.find(&node); found != finished_.end()) return found->second;
  if (!unfinished_.insert(&node).second) {
    throw ConfigError(name_key_(key), Show(node, key) + " leads back to this key, in a cycle");
  }
  const ExpressionScope scope{
      .key = key,
      .where = name_key_(key),
      .look_up = [&](const KeyPath& target) { return LookUp(target, key); },
      .budget = budget_,
      .nesting = nesting_,
      .hides_secrets = hides_secrets_,
  };
  Json value = Evaluate(node.get_ref<const std::string&>(), scope);
  unfinished_.erase(&node);
  return finished_[&node] = std::move(value);
}

Json Interpolator::LookUp(const KeyPath& target, const KeyPath& from) {
  if (target != from && references_[from].insert(target).second) {
    const std::string where = JoinKey(from);
    const size_t names = from.size() + target.size();
    budget_.SpendText(where.size() + JoinKey(target).size() + (names * sizeof(KeyPath::value_type)), where);
  }
  // Stepping through a reference to a map, without resolving all of that map, lets its values use the reference too.
  const Descent descent = Descend(root_, Find(root_, target) != nullptr ? target : FollowReferences(root_, target));
  if (descent.rest.empty()) return ResolveNode(*descent.node, descent.reached);
  if (Interpolates(*descent.node)) {
    if (const Json* value = Find(ResolveText(*descent.node, descent.reached), descent.rest)) return *value;
  }
  throw ConfigError(name_key_(from), absl::StrCat("it refers to ", JoinKey(target), ", which the recipe does not set"));
}

}  // namespace reins::config
