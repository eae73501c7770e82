#include "spec/config/key_check.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <tuple>

#include "base/edit_distance.h"
#include "base/error.h"
#include "spec/config/foreign_keys.h"
#include "spec/config/recipe.h"
#include "spec/config/scalars.h"
#include "spec/config/yaml.h"

namespace reins::config {
namespace {

constexpr size_t kMostUnknownKeysShown = 20;

// The table as a tree. A node has a rule, or else is a section.
struct KnownKey {
  KeyPath key;
  const KeyRule* rule = nullptr;
  std::vector<KnownKey> below;

  const KnownKey* Find(const std::string& name) const {
    const auto found = std::ranges::find_if(below, [&](const KnownKey& known) { return known.key.back() == name; });
    return found == below.end() ? nullptr : &*found;
  }

  bool Is(KeyClass key_class) const { return rule != nullptr && rule->key_class == key_class; }

  bool HoldsObeyedKey() const { return Is(KeyClass::kObeyed) || std::ranges::any_of(below, &KnownKey::HoldsObeyedKey); }
};

// It points into `rules`.
KnownKey AsTree(const std::vector<KeyRule>& rules) {
  KnownKey root;
  for (const KeyRule& rule : rules) {
    KnownKey* node = &root;
    for (const std::string& name : SplitKey(rule.key)) {
      if (node->Find(name) == nullptr) node->below.push_back({.key = Below(node->key, name)});
      node = &node->below[node->Find(name) - node->below.data()];
    }
    node->rule = &rule;
  }
  return root;
}

// A misspelling of a key in the same section, or the right name in the wrong section.
std::string NearestKey(const KnownKey& root, const KnownKey& section, const std::string& name) {
  constexpr size_t kLongestName = 100;
  constexpr size_t kCostOfMoving = 3;
  const KnownKey* nearest = nullptr;
  std::tuple<size_t, bool, bool> best;
  std::vector<const KnownKey*> candidates{&root};
  for (size_t i = 0; i < candidates.size(); ++i) {
    const KnownKey& parent = *candidates[i];
    for (const KnownKey& known : parent.below) {
      candidates.push_back(&known);
      const size_t edits = EditDistance(name.substr(0, kLongestName), known.key.back());
      // Any short name is a few edits from any other.
      const bool slip = &parent == &section && edits < name.size();
      const std::tuple cost{slip ? edits : (2 * edits) + kCostOfMoving, !known.HoldsObeyedKey(),
                            !StartsWith(known.key, section.key)};
      if (nearest == nullptr || cost < best) std::tie(nearest, best) = std::tuple(&known, cost);
    }
  }
  return JoinKey(nearest->key);
}

bool IsAmong(const KeyPath& key, const std::vector<KeyPath>& keys) {
  return std::ranges::find(keys, key) != keys.end();
}

class KeyChecker {
 public:
  KeyChecker(const Recipe& recipe, const KeyScope& scope)
      : recipe_(recipe), rules_(scope.rules), idle_(scope.idle), known_(AsTree(scope.rules)) {}

  void Run(std::vector<std::string> problems) {
    Visit(recipe_.values(), {}, known_, /*idle=*/false);
    problems.insert(problems.end(), refusals_.begin(), refusals_.end());
    problems.insert(problems.end(), unknown_.begin(), unknown_.end());
    if (problems.empty()) return;
    std::string message = problems.size() == 1 ? problems[0]
                                               : absl::StrCat("the config has ", problems.size(), " problems:\n  ",
                                                              absl::StrJoin(problems, "\n  "));
    if (!cures_.empty()) {
      absl::StrAppend(&message,
                      cures_.size() == problems.size() ? "\nTo run it anyway" : "\nTo turn those features off",
                      ", add: ", absl::StrJoin(cures_, " "));
    }
    throw InputError(message);
  }

 private:
  void Visit(const Json& value, const KeyPath& key, const KnownKey& known, bool idle) {
    idle = idle || IsAmong(key, idle_);
    if (value.is_null()) return;
    if (known.rule != nullptr) {
      if (known.Is(KeyClass::kRefused) && !idle) CheckAllowed(value, key, *known.rule);
    } else if (value.is_array() && key == known.key && TakesList(JoinKey(key))) {
      for (const auto& [index, item] : value.items()) Visit(item, Below(key, index), known, idle);
    } else if (!value.is_object()) {
      throw InputError(absl::StrCat(recipe_.NameKey(key), " is ", recipe_.ShowValue(key),
                                    "; it is a section, with keys such as ",
                                    JoinKey(Below(key, known.below.front().key.back()))));
    } else {
      for (const auto& [name, child] : value.items()) {
        if (const KnownKey* below = known.Find(name)) {
          Visit(child, Below(key, name), *below, idle);
        } else {
          NoteUnknown(Below(key, name), known);
        }
      }
    }
  }

  // False unless a key of TRL or veRL is at or below `key`, and this job has its like.
  bool NoteForeign(const KeyPath& key) {
    const size_t before = unknown_.size();
    for (const ForeignKey& foreign : ForeignKeysIn(recipe_.values())) {
      const KeyPath theirs = SplitKey(foreign.theirs);
      const std::string ours = foreign.ours;
      const auto rule = std::ranges::find_if(rules_, [&](const KeyRule& candidate) {
        const bool in_own_section = ours.starts_with("grpo.") && candidate.key.ends_with(ours.substr(ours.find('.')));
        return candidate.key_class == KeyClass::kObeyed && (candidate.key == ours || in_own_section);
      });
      if (!StartsWith(theirs, key) || rule == rules_.end()) continue;
      unknown_.push_back(absl::StrCat(recipe_.NameKey(theirs), " is an unknown key; it is ", foreign.system,
                                      "'s name for ", rule->key));
    }
    return unknown_.size() > before;
  }

  void NoteUnknown(const KeyPath& key, const KnownKey& section) {
    const std::string& name = key.back();
    const bool dotted = name.find('.') != std::string::npos;
    if (unknown_.size() >= kMostUnknownKeysShown) return;
    if (TakesAnyKey(JoinKey(section.key)) && !dotted &&
        std::ranges::none_of(section.below, [&](const KnownKey& known) { return IsSlipFor(name, known.key.back()); })) {
      return;
    }
    if (NoteForeign(key)) return;
    unknown_.push_back(absl::StrCat(recipe_.NameKey(key), " is an unknown key; ",
                                    dotted ? "in a file, nest the parts of a key instead of joining them with dots"
                                           : "the nearest is " + NearestKey(known_, section, name)));
  }

  void CheckAllowed(const Json& value, const KeyPath& key, const KeyRule& rule) {
    SizeBudget budget;
    const Json allowed = ParseYaml(absl::StrCat("[", rule.allowed, "]"), rule.key, budget);
    const Json typed = value.is_string() ? ArgumentScalar(value.get<std::string>()) : value;
    if (std::find(allowed.begin(), allowed.end(), typed) != allowed.end()) return;

    refusals_.push_back(absl::StrCat(recipe_.NameKey(key), " is ", recipe_.ShowValue(key), "; ", rule.reason));
    // An empty map would merge, and change nothing.
    const Json cure = allowed[0].is_object() ? Json() : allowed[0];
    cures_.push_back(absl::StrCat(JoinKey(key), "=", cure.is_string() ? cure.get<std::string>() : cure.dump()));
  }

  const Recipe& recipe_;
  const std::vector<KeyRule>& rules_;
  const std::vector<KeyPath>& idle_;
  KnownKey known_;
  std::vector<std::string> refusals_;
  std::vector<std::string> cures_;
  std::vector<std::string> unknown_;
};

class EffectFinder {
 public:
  EffectFinder(const std::vector<KeyPath>& idle, const std::set<KeyPath>& read) : idle_(idle), read_(read) {}

  void Visit(const Json& value, const KeyPath& key, const KnownKey* known) {
    const bool tunes_backend = known == nullptr || known->Is(KeyClass::kNoEffect);
    if (!tunes_backend && value.is_null()) return;
    if (tunes_backend || IsAmong(key, idle_) || (known->Is(KeyClass::kObeyed) && !WasRead(key))) {
      listed_.push_back(JoinKey(key));
    } else if (known->rule == nullptr) {
      VisitSection(value, key, *known);
    }
  }

  const std::vector<std::string>& listed() const { return listed_; }

 private:
  void VisitSection(const Json& value, const KeyPath& key, const KnownKey& known) {
    const size_t listed_before = listed_.size();
    for (const auto& [name, child] : value.items()) {
      Visit(child, Below(key, name), value.is_array() ? &known : known.Find(name));
    }
    if (listed_.size() > listed_before + 1 && !known.HoldsObeyedKey()) {
      listed_.resize(listed_before);
      listed_.push_back(JoinKey(key));
    }
  }

  // It, something in it, or a map that holds it.
  bool WasRead(KeyPath key) const {
    if (const auto next = read_.lower_bound(key); next != read_.end() && StartsWith(*next, key)) return true;
    while (!key.empty() && !read_.contains(key)) key.pop_back();
    return !key.empty();
  }

  const std::vector<KeyPath>& idle_;
  const std::set<KeyPath>& read_;
  std::vector<std::string> listed_;
};

}  // namespace

bool IsSlipFor(const std::string& name, const std::string& right) {
  const size_t most_edits = std::max<size_t>(2, right.size() / 4);
  return name.size() <= right.size() + most_edits && EditDistance(name, right) <= most_edits;
}

void CheckKeys(const Recipe& recipe, const KeyScope& scope, std::vector<std::string> other_problems) {
  KeyChecker(recipe, scope).Run(std::move(other_problems));
}

std::vector<std::string> KeysWithoutEffect(const Recipe& recipe, const KeyScope& scope, const std::set<KeyPath>& read) {
  const KnownKey known = AsTree(scope.rules);
  EffectFinder finder(scope.idle, read);
  finder.Visit(recipe.values(), {}, &known);
  return finder.listed();
}

}  // namespace reins::config
