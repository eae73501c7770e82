#pragma once

// Patterns of paths, with `*`, `?` and `[...]` as in a shell, and `**` for any number of folders. No wildcard matches a
// name that starts with a dot.

#include <filesystem>
#include <string>
#include <vector>

namespace reins {

bool IsPattern(const std::string& path);

bool MatchesPattern(const std::string& pattern, const std::string& path);

// The files on this machine that match, sorted by name.
std::vector<std::filesystem::path> FindFiles(const std::filesystem::path& folder, const std::string& pattern);

}  // namespace reins
