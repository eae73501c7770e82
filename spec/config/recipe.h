#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "spec/config/interpolation.h"
#include "spec/config/overrides.h"
#include "spec/config/tree.h"

namespace reins::config {

// A config's values after inheritance, overrides and interpolation, and where each came from. It gives keys no meaning.
class Recipe {
 public:
  // These throw InputError.
  static Recipe Load(const std::filesystem::path& file, const std::vector<std::string>& overrides);
  static Recipe Parse(std::string_view text, const std::vector<std::string>& overrides);

  const Json& values() const { return resolved_; }
  const Json& shown() const { return shown_; }  // The same with its secrets hidden.
  const References& references() const { return references_; }

  // The file that wrote a key's value; empty for one from the command line, and for one that is absent.
  std::filesystem::path FileOf(const KeyPath& key) const;

  // The value of a key that is set, as an error shows it.
  std::string ShowValue(const KeyPath& key) const;

  // Names a key in an error: "policy.precision (in base.yaml)".
  std::string NameKey(const KeyPath& key) const;

 private:
  // What one file or override said.
  struct Layer {
    std::filesystem::path file;
    KeyPath key;
    Json value;
  };

  Recipe() = default;

  Json ReadWithParents(const std::filesystem::path& file, std::vector<std::filesystem::path> children);
  Json Inherit(Json own, const std::filesystem::path& file, const std::vector<std::filesystem::path>& lineage);
  void Merge(const Json& root, const KeyPath& key, Json& into, const Json& from);
  void CopyIfReference(const Json& root, const KeyPath& key, Json& node);
  void Apply(const Override& change);
  Json& Reach(const KeyPath& key);
  void Finish(const std::vector<std::string>& overrides);
  Interpolator MakeInterpolator(SizeBudget& budget, bool hides_secrets) const;
  std::filesystem::path FileWriting(const KeyPath& key) const;

  SizeBudget budget_;
  size_t files_read_ = 0;
  std::vector<Layer> layers_;  // In the order merged.
  Json merged_;
  Json resolved_;
  Json shown_;
  References references_;
};

}  // namespace reins::config
