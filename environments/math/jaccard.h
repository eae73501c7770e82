#pragma once

#include <string_view>

namespace reins {

// With both trimmed and in lower case: 1 if they are equal, and otherwise the Jaccard index of their sets of words,
// times the shorter length over the longer, in characters.
double JaccardScore(std::string_view reply, std::string_view truth);

}  // namespace reins
