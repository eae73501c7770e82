#pragma once

// Holds a recipe's keys against the table of known ones.

#include <set>
#include <string>
#include <vector>

#include "spec/config/tree.h"

namespace reins::config {

class Recipe;

// Throws one InputError that lists the unknown keys, each with the nearest known one, and the refused values, with the
// overrides that would do. Nothing is refused in `idle`: the sections of backends that the recipe has not chosen.
void CheckKeys(const Recipe& recipe, const std::vector<KeyPath>& idle);

// Of a recipe that passed CheckKeys, and given the keys that were read from it.
std::vector<std::string> KeysWithoutEffect(const Recipe& recipe, const std::vector<KeyPath>& idle,
                                           const std::set<KeyPath>& read);

}  // namespace reins::config
