#pragma once

// The recipes that come with Reins. One's name is its path below configs/, less ".yaml": quickstart, bench/short.

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace reins::config {

// ${reins.share:} is the share/reins of whichever program reads the config.
inline constexpr std::string_view kSharedFolderResolver = "reins.share";

// Their files, by name.
std::map<std::string, std::filesystem::path> ShippedRecipes();

// `folder`/`name`, unless that is no file and a shipped recipe has the name.
std::filesystem::path LocateRecipe(const std::filesystem::path& name, const std::filesystem::path& folder = {});

// What to try instead of a `name` that is neither.
std::string AdviseOnMissingRecipe(const std::filesystem::path& name);

// For a job on other nodes, where Reins may be installed elsewhere: each takes prompts and examples from its own copy.
std::string WithPortableShippedPaths(const std::string& resolved_json);

}  // namespace reins::config
