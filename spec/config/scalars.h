#pragma once

// What an unquoted word means: null, a boolean, a number, or else the text itself.

#include <string>

#include "base/json.h"

namespace reins::config {

// In a file: YAML 1.1 as OmegaConf reads it, in which `1e-8` is a number and a date is text.
Json YamlScalar(const std::string& word);

// In an override, or as an argument in an interpolation: `yes` and `010` are text there.
Json ArgumentScalar(const std::string& word);

// The number that text such as an environment variable spells; any other value as it is.
Json NumberIfSpelled(const Json& value);

}  // namespace reins::config
