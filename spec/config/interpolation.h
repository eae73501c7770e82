#pragma once

#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>

#include "base/json.h"
#include "spec/config/tree.h"

namespace reins::config {

// For each key whose value interpolates, the keys that it read.
using References = std::map<KeyPath, std::set<KeyPath>>;

// Where the value at `key` is really written, once plain references on the way to it and at it are followed.
KeyPath FollowReferences(const Json& root, KeyPath key);

// Works out the values of a tree that holds interpolations, each when it is first needed. Throws InputError.
class Interpolator {
 public:
  // `name_key` names a key in an error. `root` must stay unchanged while this lives. With `hides_secrets`, secret
  // keys and variables give kHidden, and so does their part of each value that is made from them.
  Interpolator(const Json& root, std::function<std::string(const KeyPath&)> name_key, SizeBudget& budget,
               bool hides_secrets);

  // `key` must exist.
  Json Resolve(const KeyPath& key);

  const References& references() const { return references_; }

 private:
  Json ResolveNode(const Json& node, const KeyPath& key);
  const Json& ResolveText(const Json& node, const KeyPath& key);
  Json LookUp(const KeyPath& target, const KeyPath& from);

  const Json& root_;
  std::function<std::string(const KeyPath&)> name_key_;
  SizeBudget& budget_;
  bool hides_secrets_;
  size_t nesting_ = 0;
  std::set<const Json*> unfinished_;
  std::map<const Json*, Json> finished_;
  References references_;
};

}  // namespace reins::config
