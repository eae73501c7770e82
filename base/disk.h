#pragma once

// Disks: how much room they have, whether a write has reached them, and what to say when it cannot.

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/error.h"

namespace reins {

// "cannot write PATH: No space left on device. Make room on that disk, and run it again", for an errno value. It is
// what the writers of base/files.h throw. `or_else` is another way out, such as "set HF_HOME to another folder".
class WriteError : public Error {
 public:
  WriteError(const std::filesystem::path& path, int cause, std::string_view or_else = "");

  int cause() const { return cause_; }

 private:
  int cause_;
};

// What this user may still write on the disk that holds, or would hold, `path`. Without limit if the disk does not say.
// A quota is not seen.
int64_t FreeBytes(const std::filesystem::path& path);

// Waits until a file, or the entries of a folder, are on the disk. Throws WriteError.
void SyncToDisk(const std::filesystem::path& path);

// "512 KiB", "3.2 MiB" or "14.1 GiB".
std::string ByteSize(int64_t bytes);

}  // namespace reins
