#include "spec/config/recipe.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/files.h"
#include "base/secrets.h"
#include "spec/config/foreign_keys.h"
#include "spec/config/redaction.h"
#include "spec/config/shipped_recipes.h"
#include "spec/config/yaml.h"

namespace reins::config {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostFiles = 100;
constexpr size_t kMostFileBytes = size_t{4} << 20U;
constexpr const char* kOverrideMarker = "_override_";

std::vector<fs::path> TakeParents(Json& own, const fs::path& file) {
  Json names = own.value("defaults", Json::array());
  own.erase("defaults");
  if (!names.is_array() && !names.is_null()) names = Json::array({names});
  std::vector<fs::path> parents;
  for (const Json& name : names) {
    if (!name.is_string()) {
      throw ConfigError(file.string(), "defaults takes a path or a list of paths, not " + Show(name));
    }
    parents.push_back(LocateRecipe(name.get<std::string>(), file.parent_path()));
    if (std::error_code ignored; !fs::exists(parents.back(), ignored)) {
      throw ConfigError(
          file.string(),
          absl::StrCat("defaults names ", Show(name), ", but there is no ", parents.back().string(),
                       "; the path starts at this file's folder; ", AdviseOnMissingRecipe(name.get<std::string>())));
    }
  }
  return parents;
}

}  // namespace

Recipe Recipe::Load(const fs::path& file, const std::vector<std::string>& overrides) {
  const fs::path located = LocateRecipe(file);
  if (std::error_code error; !fs::exists(located, error) && !error) {
    throw InputError(absl::StrCat("there is no recipe ", file.string(), "; ", AdviseOnMissingRecipe(file)));
  }
  if (std::error_code ignored; fs::is_directory(located, ignored)) {
    throw InputError(file.string() + " is a folder; name a YAML file, or a recipe that `reins recipes` lists");
  }
  Recipe recipe;
  recipe.merged_ = recipe.ReadWithParents(located, {});
  recipe.Finish(overrides);
  return recipe;
}

Recipe Recipe::Parse(std::string_view text, const std::vector<std::string>& overrides) {
  const fs::path name = "config";
  Recipe recipe;
  Json document = ParseYaml(std::string(text), name, recipe.budget_);
  const Json secrets = DetachSecrets(document);
  recipe.merged_ = recipe.Inherit(std::move(document), name, {});
  recipe.Finish(overrides);
  RestoreSecrets(recipe.resolved_, secrets);
  return recipe;
}

Json Recipe::ReadWithParents(const fs::path& file, std::vector<fs::path> children) {
  for (const fs::path& child : children) {
    if (std::error_code ignored; fs::equivalent(file, child, ignored)) {
      throw ConfigError(children.back().string(), "defaults leads back to " + child.string() + ", in a cycle");
    }
  }
  if (++files_read_ > kMostFiles) {
    throw ConfigError(file.string(), absl::StrCat("a config may inherit from at most ", kMostFiles, " files"));
  }
  children.push_back(file);
  return Inherit(ParseYaml(ReadText(file, kMostFileBytes), file, budget_), file, children);
}

Json Recipe::Inherit(Json own, const fs::path& file, const std::vector<fs::path>& lineage) {
  if (own.is_null()) own = Json::object();
  if (!own.is_object()) throw ConfigError(file.string(), "a config is a map of sections, not " + Show(own));
  RefuseForeignRecipe(own, file);
  Json tree = Json::object();
  for (const fs::path& parent : TakeParents(own, file)) Merge(tree, {}, tree, ReadWithParents(parent, lineage));
  Merge(tree, {}, tree, own);
  layers_.push_back({.file = file, .value = std::move(own)});
  return tree;
}

// `into` is the node at `key` under `root`.
void Recipe::Merge(const Json& root, const KeyPath& key, Json& into, const Json& from) {
  if (!from.is_object()) {
    into = from;
    return;
  }
  CopyIfReference(root, key, into);
  const Json marker = from.value(kOverrideMarker, Json(false));
  if (!marker.is_boolean()) {
    throw ConfigError(JoinKey(Below(key, kOverrideMarker)), Show(marker) + " is not true or false");
  }
  if (!into.is_object() || marker == true) into = Json::object();
  for (const auto& [name, child] : from.items()) {
    if (name == kOverrideMarker || (child == "???" && into.contains(name))) continue;
    Merge(root, Below(key, name), into[name], child);
    SizeBudget::CheckMapSize(into.size(), JoinKey(key));
  }
}

// A change inside ${a.b} starts from a copy of a.b.
void Recipe::CopyIfReference(const Json& root, const KeyPath& key, Json& node) {
  if (!node.is_string()) return;
  const Json* target = Find(root, FollowReferences(root, key));
  if (target == nullptr || !target->is_structured()) return;
  budget_.Spend(*target, key.size(), JoinKey(key));
  node = *target;
}

// Makes any maps that are missing on the way.
Json& Recipe::Reach(const KeyPath& key) {
  Json* node = &merged_;
  KeyPath reached;
  for (const std::string& name : key) {
    CopyIfReference(merged_, reached, *node);
    if (Json* child = Child(*node, name)) {
      node = child;
    } else if (node->is_array()) {
      throw ConfigError(JoinKey(key), absl::StrCat(JoinKey(reached), " is a list of ", node->size(),
                                                   "; name an item by its index, counting from 0"));
    } else if (!node->is_object() && std::ranges::all_of(name, absl::ascii_isdigit)) {
      throw ConfigError(JoinKey(key), "the recipe has no list at " + JoinKey(reached) + "; set it whole, as in [a,b]");
    } else {
      if (!node->is_object()) *node = Json::object();
      SizeBudget::CheckMapSize(node->size() + 1, JoinKey(key));
      node = &(*node)[name];
    }
    reached.push_back(name);
  }
  return *node;
}

void Recipe::Apply(const Override& change) {
  const std::string key = JoinKey(change.key);
  budget_.Spend(change.value, change.key.size(), key);
  const Json* written = Find(merged_, change.key);
  const auto current = [&](bool hides_secrets = false) {
    return *written == "???" ? Json() : MakeInterpolator(budget_, hides_secrets).Resolve(change.key);
  };

  if (change.action == Override::Action::kDelete) {
    if (written == nullptr) throw ConfigError(key, "~ cannot delete it, because the recipe does not set it");
    if (!change.value.is_null() && nlohmann::json(current()) != nlohmann::json(change.value)) {
      throw ConfigError(
          key, absl::StrCat("~ cannot delete it: it is ", Show(current(/*hides_secrets=*/true), change.key), ", not ",
                            Show(change.value, change.key)));
    }
    Json& parent = Reach(KeyPath(change.key.begin(), change.key.end() - 1));
    if (parent.is_array()) {
      parent.erase(std::stoul(change.key.back()));
    } else {
      parent.erase(change.key.back());
    }
    return;
  }
  if (change.action == Override::Action::kAdd && change.value.is_primitive() && written != nullptr &&
      !current().is_null()) {
    throw ConfigError(
        key, absl::StrCat("+ cannot add it, because it is already ", Show(*written, change.key), "; leave out the +"));
  }
  Merge(merged_, change.key, Reach(change.key), change.value);
  layers_.push_back({.key = change.key, .value = change.value});
}

void Recipe::Finish(const std::vector<std::string>& overrides) {
  for (const std::string& argument : overrides) Apply(ParseOverride(argument));
  // First, so that an error in an interpolation shows no secret.
  SizeBudget second_budget = budget_;
  Json hidden = MakeInterpolator(second_budget, /*hides_secrets=*/true).Resolve({});
  Interpolator interpolator = MakeInterpolator(budget_, /*hides_secrets=*/false);
  resolved_ = interpolator.Resolve({});
  shown_ = HideSecrets(std::move(hidden), {}, resolved_);
  references_ = interpolator.references();
}

Interpolator Recipe::MakeInterpolator(SizeBudget& budget, bool hides_secrets) const {
  return {merged_, [this](const KeyPath& key) { return NameKey(key); }, budget, hides_secrets};
}

fs::path Recipe::FileWriting(const KeyPath& key) const {
  if (Find(merged_, key) == nullptr) return {};
  for (const Layer& layer : std::views::reverse(layers_)) {
    if (StartsWith(layer.key, key)) return layer.file;
    if (!StartsWith(key, layer.key)) continue;
    const KeyPath inside(key.begin() + std::ssize(layer.key), key.end());
    if (Find(layer.value, inside) != nullptr) return layer.file;
  }
  return {};
}

fs::path Recipe::FileOf(const KeyPath& key) const { return FileWriting(FollowReferences(merged_, key)); }

std::string Recipe::ShowValue(const KeyPath& key) const {
  const Json* value = Find(shown_, key);
  return value == nullptr ? std::string(kHidden) : Show(*value, key);
}

std::string Recipe::NameKey(const KeyPath& key) const {
  const fs::path file = FileWriting(key);
  return file.empty() ? JoinKey(key) : absl::StrCat(JoinKey(key), " (in ", file.lexically_normal().string(), ")");
}

}  // namespace reins::config
