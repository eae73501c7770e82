#include "data/files/scratch_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"

namespace reins {
namespace {

const char* ChooseFolder() {
  const char* in_memory = nullptr;
  for (const char* folder : {static_cast<const char*>(std::getenv("TMPDIR")), "/tmp", "/var/tmp"}) {
    struct statfs system{};
    if (folder == nullptr || access(folder, W_OK) != 0 || statfs(folder, &system) != 0) continue;
    if (system.f_type != TMPFS_MAGIC) return folder;
    if (in_memory == nullptr) in_memory = folder;
  }
  return in_memory != nullptr ? in_memory : "/tmp";
}

}  // namespace

ScratchFile::ScratchFile() : folder_(ChooseFolder()) {
  std::string name = folder_ / "reins-data-XXXXXX";
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) Fail("write");
  unlink(name.c_str());
}

ScratchFile::~ScratchFile() { close(descriptor_); }

void ScratchFile::Write(uint64_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) Fail("write");
    done += std::max<ssize_t>(count, 0);
  }
}

void ScratchFile::Read(uint64_t offset, std::span<char> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    errno = EIO;  // For a file that ends early.
    const ssize_t count = pread(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count <= 0 && errno != EINTR) Fail("read");
    done += std::max<ssize_t>(count, 0);
  }
}

void ScratchFile::Fail(const char* action) const {
  const std::string cause = std::generic_category().message(errno);
  throw Error(absl::StrCat("cannot ", action, " the job's copy of its data in ", folder_.string(), ": ", cause,
                           ". Set TMPDIR to a folder on a disk with room for the data, uncompressed"));
}

}  // namespace reins
