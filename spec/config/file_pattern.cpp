#include "spec/config/file_pattern.h"

#include <absl/strings/str_split.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

namespace reins {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

Names NamesOf(const std::string& path) {
  Names names = absl::StrSplit(path, '/', absl::SkipEmpty());
  std::erase(names, ".");
  return names;
}

// Counts of the pattern's names that the path so far may have used up.
using Places = std::set<size_t>;

void AddPlace(const Names& pattern, size_t place, Places& places) {
  places.insert(place);
  while (place + 1 < pattern.size() && pattern[place] == "**") places.insert(++place);
}

Places Start(const Names& pattern) {
  Places places;
  AddPlace(pattern, 0, places);
  return places;
}

Places Advance(const Names& pattern, const Places& places, const std::string& name) {
  Places next;
  for (const size_t place : places) {
    if (place == pattern.size() || fnmatch(pattern[place].c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
    AddPlace(pattern, place + 1, next);
    if (pattern[place] == "**") AddPlace(pattern, place, next);
  }
  return next;
}

// `above` keeps a link to a folder further up from being followed for ever.
void Walk(const fs::path& folder, const Names& pattern, const Places& places, std::set<fs::path> above,
          std::vector<fs::path>& found) {
  std::error_code unreadable;
  if (!above.insert(fs::canonical(folder, unreadable)).second) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    const Places next = Advance(pattern, places, entry.path().filename());
    if (next.empty()) continue;
    if (!entry.is_directory(unreadable)) {
      if (next.contains(pattern.size())) found.push_back(entry.path());
    } else if (*next.begin() < pattern.size()) {
      Walk(entry.path(), pattern, next, above, found);
    }
  }
}

}  // namespace

bool IsPattern(const std::string& path) { return path.find_first_of("*?[") != std::string::npos; }

bool MatchesPattern(const std::string& pattern, const std::string& path) {
  const Names wanted = NamesOf(pattern);
  Places places = Start(wanted);
  for (const std::string& name : NamesOf(path)) places = Advance(wanted, places, name);
  return places.contains(wanted.size());
}

std::vector<fs::path> FindFiles(const fs::path& folder, const std::string& pattern) {
  fs::path top = pattern.starts_with('/') ? "/" : fs::absolute(folder.empty() ? "." : folder);
  Names names = NamesOf(pattern);
  std::error_code ignored;
  // A folder that has brackets in its name means itself.
  while (names.size() > 1 && (!IsPattern(names.front()) || fs::is_directory(top / names.front(), ignored))) {
    top /= names.front();
    names.erase(names.begin());
  }
  std::vector<fs::path> found;
  Walk(top, names, Start(names), {}, found);
  std::ranges::sort(found, {}, &fs::path::native);
  return found;
}

}  // namespace reins
