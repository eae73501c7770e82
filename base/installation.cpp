#include "base/installation.h"

namespace reins {

namespace fs = std::filesystem;

const fs::path& SharedFolder() {
  static const fs::path folder = [] {
    std::error_code ignored;  // Without /proc, there are no shipped files.
    return fs::weakly_canonical(fs::read_symlink("/proc/self/exe", ignored).parent_path() / "../share/reins", ignored);
  }();
  return folder;
}

}  // namespace reins
