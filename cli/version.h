#pragma once

#include <string>

namespace reins {

// What `reins --version` prints: "reins 0.1.0", and then a line each for the commit, the kernels and libtorch.
// cmake/WriteVersion.cmake writes its definition.
std::string DescribeBuild();

}  // namespace reins
