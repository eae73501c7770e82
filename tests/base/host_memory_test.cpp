#include "base/host_memory.h"

#include <gtest/gtest.h>

#include "base/memory_size.h"
#include "tests/support/files.h"

namespace reins {
namespace {

TEST(HostMemory, IsTheLowestLimitOfTheCgroupAndThoseAboveIt) {
  const testing::TempFolder root;
  EXPECT_EQ(HostMemoryBytes(root.path()), PhysicalMemoryBytes());
  root.Write("proc/self/cgroup", "0::/slurm/job:7/step\n");
  root.Write("sys/fs/cgroup/slurm/job:7/step/memory.max", "max\n");
  root.Write("sys/fs/cgroup/slurm/other/memory.max", "4096\n");
  EXPECT_EQ(HostMemoryBytes(root.path()), PhysicalMemoryBytes());
  root.Write("sys/fs/cgroup/slurm/job:7/memory.max", "1048576\n");
  root.Write("sys/fs/cgroup/slurm/memory.max", "2097152\n");
  EXPECT_EQ(HostMemoryBytes(root.path()), kMiB);
}

TEST(HostMemory, ReadsVersionOneInAContainerThatSeesOnlyItsOwnGroup) {
  const testing::TempFolder root;
  root.Write("proc/self/cgroup", "5:cpu,cpuacct:/\n4:memory:/docker/1f\n0::/\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(HostMemoryBytes(root.path()), PhysicalMemoryBytes());
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
  EXPECT_EQ(HostMemoryBytes(root.path()), kMiB);
}

}  // namespace
}  // namespace reins
