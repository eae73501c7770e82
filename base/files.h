#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/json.h"

namespace reins {

// These throw InputError, naming the file, also for one larger than `most_bytes`, a whole number of MiB. ReadText and
// ReadJson drop a leading byte-order mark. ReadJson has the limits of base/parse_json.h.
std::string ReadFile(const std::filesystem::path& path, size_t most_bytes = SIZE_MAX);
std::string ReadText(const std::filesystem::path& path, size_t most_bytes = SIZE_MAX);
Json ReadJson(const std::filesystem::path& path);

// Who may read a new file, as far as the umask allows.
enum class Readers : uint8_t { kAnyone, kOwner };

// Writes a file that appears whole or not at all, and is on the disk once Commit returns. Failures throw Error.
class DurableFile {
 public:
  explicit DurableFile(std::filesystem::path path, Readers readers = Readers::kAnyone);
  ~DurableFile();
  DurableFile(const DurableFile&) = delete;
  DurableFile& operator=(const DurableFile&) = delete;

  void Append(std::string_view bytes);
  void Commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path unfinished_;
  int descriptor_;
};

void WriteFileDurably(const std::filesystem::path& path, std::string_view bytes, Readers readers = Readers::kAnyone);
// Indented and durable. Bytes that are not UTF-8 become U+FFFD.
void WriteJson(const std::filesystem::path& path, const Json& content, Readers readers = Readers::kAnyone);

// Renames a file or folder, and syncs the folder that now holds it.
void RenameDurably(const std::filesystem::path& from, const std::filesystem::path& to);

}  // namespace reins
