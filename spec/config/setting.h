#pragma once

// Typed reading of a recipe's keys.

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "spec/config/tree.h"

namespace reins::config {

class Recipe;

struct WholeRange {
  int64_t least = std::numeric_limits<int64_t>::min();
  int64_t most = std::numeric_limits<int64_t>::max();
};

// Of finite numbers.
struct Range {
  double least;
  double most;
  const char* words;  // Completes "use a number".
};

inline constexpr double kTiny = std::numeric_limits<float>::min();
inline constexpr double kHuge = std::numeric_limits<float>::max();
inline constexpr Range kAnyNumber{.least = -kHuge, .most = kHuge, .words = ""};
inline constexpr Range kAboveZero{.least = kTiny, .most = kHuge, .words = " above 0"};
inline constexpr Range kZeroOrMore{.least = 0, .most = kHuge, .words = " that is 0 or more"};
inline constexpr Range kZeroToOne{.least = 0, .most = 1, .words = " from 0 to 1"};
inline constexpr Range kBelowOne{.least = 0, .most = 1 - 1e-15, .words = " that is 0 or more, and below 1"};
inline constexpr Range kAboveZeroToOne{.least = kTiny, .most = 1, .words = " above 0 and at most 1"};
inline constexpr Range kTimeLimit{.least = 1e-3, .most = 1e6, .words = " of seconds from 0.001 to 1000000"};

// Counts of samples and tokens. The product of two fits 64 bits with room to spare.
inline constexpr WholeRange kCount{.least = 1, .most = int64_t{1} << 24};

inline constexpr WholeRange kOneOrMore{.least = 1};

template <typename T>
using Choices = std::vector<std::pair<const char*, T>>;

enum class PathKind : uint8_t { kFile, kFolder, kFiles };  // The last may also be a folder or a pattern.

// A key of a recipe, which may be absent. Copies, and the settings below it, share one record of what was read.
//
// Each Read takes the default in `value` and leaves it there if the key is absent. A wrong value throws ConfigError.
class Setting {
 public:
  // The root. `recipe` must outlive it.
  explicit Setting(const Recipe& recipe);

  Setting operator[](const std::string& dotted) const;

  Setting Member(std::string name) const;  // For a name of the user's, which may hold dots.

  std::string Key() const { return JoinKey(key_); }
  bool IsSet() const;  // Even to null.
  bool HasValue() const;
  bool IsMap() const;
  std::vector<std::string> Names() const;  // Of a map's keys.

  // A list's items. Any other value is the only item, and null has none.
  std::vector<Setting> Items() const;

  bool IsOn() const;  // Reads a switch that is off where it is absent or null, and records no default.
  void Read(bool& value) const;
  void Read(int64_t& value, WholeRange range) const;
  void Read(double& value, Range range) const;
  void Read(std::string& value) const;  // Text that is written is never empty.

  // Null empties `value`.
  template <typename T, typename... Limits>
  void Read(std::optional<T>& value, Limits... limits) const {
    if (IsSet() ? !HasValue() : !value) {
      ReadNull();
      value.reset();
    } else {
      Read(value ? *value : value.emplace(), limits...);
    }
  }

  template <typename T>
  void ReadChoice(T& value, const Choices<T>& choices) const {
    std::vector<std::string> names;
    size_t index = 0;
    for (const auto& [name, choice] : choices) {
      if (choice == value && (names.empty() || choices[index].second != value)) index = names.size();
      names.emplace_back(name);
    }
    value = choices[ReadIndex(names, index)].second;
  }

  // The index of the value in `names`.
  size_t ReadIndex(const std::vector<std::string>& names, size_t absent) const;

  // A map with any keys, as JSON text. Null gives an empty one.
  std::string ReadJsonObject(const std::string& absent = "{}") const;

  // Text that will be published, and so has its secrets hidden.
  std::string ReadLabel() const;

  // Whatever is written, for another program to judge; null if the key is absent. Records no default.
  Json ReadAny() const;

  // The text of a key that is set to text, without counting as a read.
  std::optional<std::string> PeekText() const;

  // Looks from the working directory, then from the file that names it. What is found in neither stays as written.
  std::optional<std::filesystem::path> ReadInputPath(PathKind kind) const;
  // The same search for a path that is part of the value, which Rewrite can then put in the completed recipe.
  std::optional<std::filesystem::path> FindInput(const std::string& written, PathKind kind) const;
  void Rewrite(const std::string& text) const;
  std::filesystem::path ReadOutputFolder(std::string absent) const;

  // "KEY (in FILE) is VALUE; ADVICE", which Reject throws.
  std::string Complaint(const std::string& advice) const;
  [[noreturn]] void Reject(const std::string& advice) const;
  void Require(const std::string& advice) const;

  // Records that the job uses `value` where the key is absent.
  void RecordDefault(const std::vector<double>& value) const;

  // The recipe with the defaults that were taken and the paths that were found.
  const Json& Completed() const;

  // Keys whose values were read, directly or through an interpolation. Each stands for all that is below it.
  const std::set<KeyPath>& KeysRead() const;

 private:
  struct Record;

  const Json* Written() const;
  void MarkRead(const KeyPath& key) const;
  // The written value; or, having recorded it, `absent`.
  Json Take(const Json& absent) const;
  void Complete(const Json& value) const;
  void ReadNull() const;

  std::shared_ptr<Record> record_;
  KeyPath key_;
};

}  // namespace reins::config
