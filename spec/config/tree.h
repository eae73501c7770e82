#pragma once

// A config as a tree of maps, lists and scalars.

#include <cstddef>
#include <string>
#include <vector>

#include "base/json.h"

namespace reins::config {

// Map keys and list indices, from the root down.
using KeyPath = std::vector<std::string>;

KeyPath SplitKey(const std::string& dotted);
std::string JoinKey(const KeyPath& path);
KeyPath Below(KeyPath path, std::string name);
bool StartsWith(const KeyPath& path, const KeyPath& prefix);

// A map's value or a list's item; null if there is none.
const Json* Child(const Json& node, const std::string& name);
Json* Child(Json& node, const std::string& name);
const Json* Find(const Json& root, const KeyPath& path);

// A value as an error message shows it: with no secret, and cut short if it is long. `key` is where it stands.
std::string Show(const Json& value, const KeyPath& key = {});

inline constexpr size_t kMostDepth = 64;
inline constexpr size_t kMostNameBytes = 256;  // Of one key in a map. Each value below it is handled with a copy.

// Aliases and interpolations let a few lines expand without bound, so everything that one config builds is counted.
// Past a limit, these throw InputError, naming `where`.
class SizeBudget {
 public:
  void Spend(const Json& value, size_t depth, const std::string& where);
  void SpendText(size_t bytes, const std::string& where);

  static void CheckMapSize(size_t keys, const std::string& where);
  static void CheckName(const std::string& name, const std::string& where);

 private:
  size_t values_ = 0;
  size_t text_bytes_ = 0;
};

}  // namespace reins::config
