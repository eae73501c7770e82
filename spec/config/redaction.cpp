#include "spec/config/redaction.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/secrets.h"

namespace reins::config {
namespace {

constexpr const char* kAttachedKey = "_secrets_";

// A shorter password may be a word, such as "postgres", that the config also uses for something else.
constexpr size_t kShortestCopy = 12;
// Each is looked for in every value.
constexpr size_t kMostCopied = 100;

// Calls visit(leaf, key) for each scalar.
template <typename Node, typename Visit>
void ForEachLeaf(Node& node, KeyPath& key, const Visit& visit) {
  if (!node.is_structured()) {
    visit(node, key);
    return;
  }
  for (const auto& item : node.items()) {
    key.push_back(item.key());
    ForEachLeaf(item.value(), key, visit);
    key.pop_back();
  }
}

template <typename Node, typename Visit>
void ForEachLeafBelow(Node& node, KeyPath key, const Visit& visit) {
  ForEachLeaf(node, key, visit);
}

// A checkpoint's model is exported from its saved config, so a tokenizer's tokens and a model's token ids must stay.
bool IsSecret(const Json& leaf, const KeyPath& key) {
  if (leaf.is_string() ? leaf.get_ref<const std::string&>().empty() : !leaf.is_number()) return false;
  const bool may_be_the_models = leaf.is_number() || std::ranges::count(key, "chat_template_kwargs") > 0;
  return std::ranges::any_of(key, [&](const std::string& name) {
    return IsSecretName(name) && !(may_be_the_models && name.ends_with("_token"));
  });
}

bool IsWithin(KeyPath key, const std::set<KeyPath>& keys) {
  while (!key.empty() && !keys.contains(key)) key.pop_back();
  return !key.empty();
}

}  // namespace

Json HideSecretKeys(Json value, const KeyPath& key) {
  ForEachLeafBelow(value, key, [](Json& leaf, const KeyPath& at) {
    if (IsSecret(leaf, at)) leaf = kHidden;
  });
  return value;
}

Json HideSecrets(Json value, const KeyPath& key, const Json& source) {
  std::set<std::string> own;
  ForEachLeafBelow(source, {}, [&](const Json& leaf, const KeyPath& at) {
    if (leaf.is_string() && own.size() < kMostCopied && IsSecret(leaf, at)) {
      own.insert("SECRET=" + leaf.get<std::string>());
    }
  });
  std::vector<std::string> variables = OwnVariables();
  variables.insert(variables.end(), own.begin(), own.end());
  const SecretMask mask(variables, kShortestCopy);
  ForEachLeafBelow(value, key, [&](Json& leaf, const KeyPath& at) {
    const bool is_code = !at.empty() && at.back() == "chat_template";
    if (leaf.is_string() && !is_code) leaf = mask.Apply(leaf.get_ref<const std::string&>());
  });
  return HideSecretKeys(std::move(value), key);
}

std::string CutAtSecret(const std::string& text) {
  std::string name;
  for (size_t at = 0; at < text.size(); ++at) {
    if (absl::ascii_isalnum(text[at]) || text[at] == '_' || text[at] == '-') {
      name += text[at];
    } else if (IsSecretName(std::exchange(name, {}))) {
      return text.substr(0, at + 1).append(kHidden);
    }
  }
  return text;
}

Json HideLike(Json tree, const Json& real, const Json& shown) {
  ForEachLeafBelow(tree, {}, [&](Json& leaf, const KeyPath& key) {
    const Json* hidden = Find(shown, key);
    const Json* written = Find(real, key);
    if (hidden != nullptr && hidden->is_string() && written != nullptr && *hidden != *written) leaf = *hidden;
  });
  return tree;
}

void AttachSecrets(Json& document, const Json& real, const Json& shown, const std::set<KeyPath>& needed) {
  ForEachLeafBelow(shown, {}, [&](const Json& hidden, const KeyPath& key) {
    if (!hidden.is_string() || !IsWithin(key, needed)) return;
    const Json* value = Find(real, key);
    if (value != nullptr && *value != hidden) document[kAttachedKey].push_back(Json::array({key, *value}));
  });
}

Json DetachSecrets(Json& document) {
  if (!document.contains(kAttachedKey)) return Json::array();
  Json detached = std::move(document[kAttachedKey]);
  document.erase(kAttachedKey);
  return detached;
}

void RestoreSecrets(Json& tree, const Json& detached) {
  try {
    for (const Json& secret : detached) {
      Json* node = &tree;
      for (const Json& name : secret.at(0)) node = node == nullptr ? nullptr : Child(*node, name.get<std::string>());
      if (node != nullptr && node->is_string() && node->get<std::string>().find(kHidden) != std::string::npos) {
        *node = secret.at(1);
      }
    }
  } catch (const Json::exception&) {
    throw ConfigError(kAttachedKey, "only Reins writes this key; take it out");
  }
}

}  // namespace reins::config
