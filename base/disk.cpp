#include "base/disk.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/statvfs.h>

#include <limits>
#include <system_error>

#include "base/descriptor.h"
#include "base/memory_size.h"

namespace reins {
namespace {

std::string Cure(int cause, const std::string& or_else) {
  const bool full = cause == ENOSPC || cause == EDQUOT;
  const bool closed = cause == EACCES || cause == EPERM || cause == EROFS;
  const char* cure = full ? "Make room on that disk" : closed ? "Make that folder writable" : "Check that path";
  return absl::StrCat(cure, or_else.empty() ? "" : ", or ", or_else, ", and run it again");
}

}  // namespace

WriteError::WriteError(const std::filesystem::path& path, int cause, std::string_view or_else)
    : Error(absl::StrCat("cannot write ", path.string(), ": ", std::generic_category().message(cause), ". ",
                         Cure(cause, std::string(or_else)))),
      cause_(cause) {}

int64_t FreeBytes(const std::filesystem::path& path) {
  constexpr auto kNoLimit = std::numeric_limits<int64_t>::max();
  struct statvfs disk{};
  for (auto folder = std::filesystem::absolute(path); statvfs(folder.c_str(), &disk) != 0;) {
    if (!folder.has_relative_path()) return kNoLimit;
    folder = folder.parent_path();
  }
  // Some FUSE file systems, and a tmpfs without a size, report no blocks at all.
  int64_t bytes = 0;
  return disk.f_blocks == 0 || __builtin_mul_overflow(disk.f_bavail, disk.f_frsize, &bytes) ? kNoLimit : bytes;
}

void SyncToDisk(const std::filesystem::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open() || fsync(file.get()) != 0) throw WriteError(path, errno);
}

std::string ByteSize(int64_t bytes) {
  if (bytes < kMiB) return absl::StrCat(bytes >> 10, " KiB");
  if (bytes < kGiB) return absl::StrFormat("%.1f MiB", static_cast<double>(bytes) / kMiB);
  return absl::StrFormat("%.1f GiB", Gib(bytes));
}

}  // namespace reins
