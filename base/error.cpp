#include "base/error.h"

#include <cstdlib>
#include <iostream>

namespace reins {

void AbortOnBrokenInvariant(const char* condition, const char* file, int line) {
  std::cerr << "reins: internal error at " << file << ":" << line << ": expected " << condition << '\n';
  std::abort();
}

}  // namespace reins
