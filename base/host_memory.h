#pragma once

#include <cstdint>
#include <filesystem>

namespace reins {

// The memory that this process may fill: the machine's, or less if its cgroup or one above it has a limit, as under
// Slurm, Docker and Kubernetes. `root` holds proc/ and sys/.
int64_t HostMemoryBytes(const std::filesystem::path& root = "/");

}  // namespace reins
