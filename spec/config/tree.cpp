#include "spec/config/tree.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "spec/config/redaction.h"

namespace reins::config {
namespace {

constexpr size_t kMostValues = 200'000;
constexpr size_t kMostTextMib = 32;
constexpr size_t kMostKeysInAMap = 1000;

template <typename Node>
Node* ChildOf(Node& node, const std::string& name) {
  if (node.is_object()) {
    const auto found = node.find(name);
    return found == node.end() ? nullptr : &*found;
  }
  size_t index = 0;
  return node.is_array() && absl::SimpleAtoi(name, &index) && index < node.size() ? &node[index] : nullptr;
}

}  // namespace

KeyPath SplitKey(const std::string& dotted) { return absl::StrSplit(dotted, '.'); }

std::string JoinKey(const KeyPath& path) { return absl::StrJoin(path, "."); }

KeyPath Below(KeyPath path, std::string name) {
  path.push_back(std::move(name));
  return path;
}

bool StartsWith(const KeyPath& path, const KeyPath& prefix) {
  return prefix.size() <= path.size() && std::equal(prefix.begin(), prefix.end(), path.begin());
}

const Json* Child(const Json& node, const std::string& name) { return ChildOf(node, name); }

Json* Child(Json& node, const std::string& name) { return ChildOf(node, name); }

const Json* Find(const Json& root, const KeyPath& path) {
  const Json* node = &root;
  for (auto name = path.begin(); node != nullptr && name != path.end(); ++name) node = Child(*node, *name);
  return node;
}

std::string Show(const Json& value, const KeyPath& key) {
  constexpr size_t kLongest = 100;
  const std::string text =
      HideSecrets(value, key, value).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

void SizeBudget::Spend(const Json& value, size_t depth, const std::string& where) {
  if (++values_ > kMostValues) {
    throw ConfigError(where, absl::StrCat("the config expands to more than ", kMostValues, " values"));
  }
  if (depth > kMostDepth) throw ConfigError(where, absl::StrCat("values nest more than ", kMostDepth, " deep"));
  if (value.is_string()) SpendText(value.get_ref<const std::string&>().size(), where);
  if (!value.is_structured()) return;
  for (const auto& [name, child] : value.items()) {
    CheckName(name, where);
    SpendText(name.size(), where);
    Spend(child, depth + 1, where);
  }
}

void SizeBudget::SpendText(size_t bytes, const std::string& where) {
  text_bytes_ += bytes;
  if (text_bytes_ > kMostTextMib << 20U) {
    throw ConfigError(where, absl::StrCat("the config expands to more than ", kMostTextMib, " MiB of text"));
  }
}

void SizeBudget::CheckMapSize(size_t keys, const std::string& where) {
  if (keys > kMostKeysInAMap) throw ConfigError(where, absl::StrCat("a map has more than ", kMostKeysInAMap, " keys"));
}

void SizeBudget::CheckName(const std::string& name, const std::string& where) {
  if (name.size() > kMostNameBytes) {
    throw ConfigError(where, absl::StrCat("a key is longer than ", kMostNameBytes, " bytes"));
  }
}

}  // namespace reins::config
