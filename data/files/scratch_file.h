#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace reins {

// A file with no name, which goes when it is closed or the process dies. It lies in the first of $TMPDIR, /tmp and
// /var/tmp that is on a disk. Any thread may call it. Failures throw Error.
class ScratchFile {
 public:
  ScratchFile();
  ~ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  void Write(uint64_t offset, std::string_view bytes) const;
  void Read(uint64_t offset, std::span<char> bytes) const;
  int descriptor() const { return descriptor_; }

 private:
  [[noreturn]] void Fail(const char* action) const;

  std::filesystem::path folder_;
  int descriptor_;
};

}  // namespace reins
