#include "base/files.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/disk.h"
#include "base/error.h"
#include "base/parse_json.h"
#include "base/pulse.h"

namespace reins {
namespace {

[[noreturn]] void FailWriting(const std::filesystem::path& path) { throw WriteError(path, errno); }

}  // namespace

std::string ReadFile(const std::filesystem::path& path, size_t most_bytes) {
  constexpr size_t kBlockBytes = 16384;
  std::error_code no_size;
  if (std::filesystem::is_directory(path, no_size)) throw InputError(path.string() + " is a folder, not a file");
  std::ifstream file(path, std::ios::binary);
  const auto unreadable = [&] {
    return InputError(absl::StrCat("cannot read ", path.string(), ": ", std::generic_category().message(errno)));
  };
  if (!file) throw unreadable();
  const size_t size = std::filesystem::file_size(path, no_size);
  std::string bytes;
  // A pipe has no size, and a log grows while it is read.
  for (size_t expected = no_size ? 0 : size; expected <= most_bytes; expected = bytes.size()) {
    if (file.bad()) throw unreadable();
    if (file.eof()) return bytes;
    const size_t done = bytes.size();
    bytes.resize(expected + kBlockBytes);
    file.read(bytes.data() + done, static_cast<std::streamsize>(bytes.size() - done));
    bytes.resize(done + file.gcount());
  }
  throw InputError(
      absl::StrCat(path.string(), " is larger than ", most_bytes >> 20U, " MiB, the limit for such a file"));
}

std::string ReadText(const std::filesystem::path& path, size_t most_bytes) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = ReadFile(path, most_bytes);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

Json ReadJson(const std::filesystem::path& path) { return ParseJson(ReadText(path, kMostJsonBytes), path.string()); }

DurableFile::DurableFile(std::filesystem::path path, Readers readers)
    : path_(std::move(path)),
      unfinished_(absl::StrCat(path_.string(), ".", getpid(), ".unfinished")),
      descriptor_(open(unfinished_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC,
                       readers == Readers::kOwner ? 0600 : 0666)) {
  if (descriptor_ < 0) FailWriting(path_);
}

DurableFile::~DurableFile() {
  close(descriptor_);
  unlink(unfinished_.c_str());
}

void DurableFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
      Pulse();
    } else if (errno != EINTR) {
      FailWriting(path_);
    }
  }
}

void DurableFile::Commit() {
  if (fsync(descriptor_) != 0) FailWriting(path_);
  RenameDurably(unfinished_, path_);
}

void WriteFileDurably(const std::filesystem::path& path, std::string_view bytes, Readers readers) {
  DurableFile file(path, readers);
  file.Append(bytes);
  file.Commit();
}

void WriteJson(const std::filesystem::path& path, const Json& content, Readers readers) {
  WriteFileDurably(path, content.dump(2, ' ', false, Json::error_handler_t::replace) + "\n", readers);
}

void RenameDurably(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) FailWriting(to);
  SyncToDisk(std::filesystem::absolute(to).parent_path());
}

}  // namespace reins
