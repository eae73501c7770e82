#pragma once

// Holds a recipe's keys against the key table.

#include <set>
#include <string>
#include <vector>

#include "spec/config/key_table.h"
#include "spec/config/tree.h"

namespace reins::config {

class Recipe;

struct KeyScope {
  std::vector<KeyRule> rules;
  std::vector<KeyPath> idle;  // Sections that the job does not use. Nothing in them is refused.
};

// Whether a name is the right one, or a few letters from it.
bool IsSlipFor(const std::string& name, const std::string& right);

// Throws one InputError that names `other_problems`, every unknown key with the nearest known one, and every refused
// key with the override that turns it off.
void CheckKeys(const Recipe& recipe, const KeyScope& scope, std::vector<std::string> other_problems);

// Keys that only tune a backend, idle sections, and obeyed keys that are not in `read`. Call it after CheckKeys.
std::vector<std::string> KeysWithoutEffect(const Recipe& recipe, const KeyScope& scope, const std::set<KeyPath>& read);

}  // namespace reins::config
