#pragma once

#include <string>

#include "base/json.h"
#include "spec/config/tree.h"

namespace reins::config {

// One YAML document, with its aliases and merge keys expanded. Errors are InputErrors that name `source` and the line.
Json ParseYaml(const std::string& text, const std::string& source, SizeBudget& budget);

// Text that ParseYaml, OmegaConf and PyYAML all read back as `tree`.
std::string ToYaml(const Json& tree);

}  // namespace reins::config
