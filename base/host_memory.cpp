#include "base/host_memory.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "base/memory_size.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

// A container may see only its own group, at the top, so the folders below need not exist. No limit is "max".
int64_t LowestLimit(const fs::path& mount, fs::path group, const char* file, int64_t lowest) {
  for (;; group = group.parent_path()) {
    if (int64_t limit = 0; std::ifstream(mount / group / file) >> limit) lowest = std::min(lowest, limit);
    if (group.empty()) return lowest;
  }
}

}  // namespace

int64_t HostMemoryBytes(const fs::path& root) {
  const fs::path mounts = root / "sys/fs/cgroup";
  int64_t bytes = PhysicalMemoryBytes();
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // Version 2 has one hierarchy, whose line names no controllers.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    const std::string& controllers = fields.at(1);
    const fs::path group = fs::path(fields.at(2)).relative_path();
    if (controllers.empty()) bytes = LowestLimit(mounts, group, "memory.max", bytes);
    if (absl::StrContains(controllers, "memory")) {
      bytes = LowestLimit(mounts / "memory", group, "memory.limit_in_bytes", bytes);
    }
  }
  return bytes;
}

}  // namespace reins
