#include "spec/config/shipped_recipes.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/edit_distance.h"
#include "base/installation.h"
#include "spec/config/expression.h"

namespace reins::config {

namespace fs = std::filesystem;

std::map<std::string, fs::path> ShippedRecipes() {
  const fs::path configs = SharedFolder() / "configs";
  std::map<std::string, fs::path> recipes;
  std::error_code absent;
  for (const fs::path& file : fs::recursive_directory_iterator(configs, absent)) {
    if (file.extension() == ".yaml") recipes[file.lexically_relative(configs).replace_extension()] = file;
  }
  return recipes;
}

fs::path LocateRecipe(const fs::path& name, const fs::path& folder) {
  fs::path file = folder / name;
  // A folder is no recipe, and people do have folders called eval or sft.
  if (std::error_code ignored; fs::exists(file, ignored) && !fs::is_directory(file, ignored)) return file;
  const auto recipes = ShippedRecipes();
  const auto shipped = recipes.find(name);
  return shipped == recipes.end() ? file : shipped->second;
}

std::string AdviseOnMissingRecipe(const fs::path& name) {
  constexpr size_t kLongestName = 100;
  const auto recipes = ShippedRecipes();
  if (recipes.empty()) return "name a YAML file, since " + SharedFolder().string() + " has no shipped recipes";

  const bool names_a_file = name.extension() == ".yaml" || name.extension() == ".yml";
  const std::string bare = names_a_file ? fs::path(name).replace_extension() : name;
  const std::string meant(absl::StripPrefix(bare, "configs/").substr(0, kLongestName));
  if (recipes.contains(meant)) return "for the shipped recipe, give its name alone: " + meant;
  if (names_a_file || name.is_absolute()) return "name a YAML file, or one of those that `reins recipes` lists";
  const auto distance = [&](const auto& recipe) {
    return std::min(EditDistance(meant, recipe.first), EditDistance(meant, recipe.second.stem().string()));
  };
  return absl::StrCat("the nearest shipped recipe is ", std::ranges::min_element(recipes, {}, distance)->first,
                      ", and `reins recipes` lists them all");
}

std::string WithPortableShippedPaths(const std::string& resolved_json) {
  std::string start = Json(EscapeInterpolations(SharedFolder())).dump(-1, ' ', false, Json::error_handler_t::replace);
  start.back() = '/';  // In place of the closing quote.
  return absl::StrReplaceAll(resolved_json, {{start, "\"${" + std::string(kSharedFolderResolver) + ":}/"}});
}

}  // namespace reins::config
