#pragma once

// The commonest keys of TRL and veRL, for those who bring one out of habit.

#include <string>
#include <vector>

#include "base/json.h"

namespace reins::config {

struct ForeignKey {
  const char* system;
  const char* theirs;
  const char* ours;  // In a GRPO recipe.
};

std::vector<ForeignKey> ForeignKeysIn(const Json& tree);

// Throws InputError if a file has several. Its `defaults` and interpolations would fail first, and say less.
void RefuseForeignRecipe(const Json& tree, const std::string& file);

}  // namespace reins::config
