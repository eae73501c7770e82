#pragma once

#include <string>
#include <vector>

namespace reins {

// JobConfig::keys_without_effect for people: a heading, then a line for each section, with no final newline.
std::string DescribeKeysWithoutEffect(const std::vector<std::string>& keys);

}  // namespace reins
