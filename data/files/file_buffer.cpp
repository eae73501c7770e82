#include "data/files/file_buffer.h"

#include <absl/strings/str_cat.h>
#include <zlib.h>

#include <array>
#include <utility>

#include "base/error.h"
#include "base/pulse.h"
#include "data/files/records.h"
#include "data/text/unicode.h"

namespace reins {
namespace {

using namespace std::string_view_literals;

constexpr size_t kWindow = size_t{256} << 10U;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

constexpr std::array<std::pair<std::string_view, const char*>, 7> kForeignStarts{{
    {"\xFF\xFE", "is in UTF-16; save it as UTF-8"},
    {"\xFE\xFF", "is in UTF-16; save it as UTF-8"},
    {"PK\x03\x04", "is a ZIP archive or an Excel workbook; unpack it, or save it as CSV"},
    {"\x28\xB5\x2F\xFD", "is compressed with Zstandard; unpack it, or use gzip"},
    {"\xFD\x37zXZ\0"sv, "is compressed with xz; unpack it, or use gzip"},
    {"BZh91AY", "is compressed with bzip2; unpack it, or use gzip"},
    {"version https://git-lfs", "is a Git LFS pointer, not the data; run git lfs pull"},
}};

}  // namespace

FileBuffer::FileBuffer(std::filesystem::path file)
    : file_(std::move(file)), stream_(gzopen(file_.c_str(), "rbe"), gzclose) {
  if (stream_ == nullptr) throw InputError("cannot read " + name() + ": " + std::generic_category().message(errno));
  gzbuffer(stream_.get(), kWindow / 4);
  Read(kWindow);
  for (const auto& [start, problem] : kForeignStarts) {
    if (buffer_.starts_with(start)) throw InputError(name() + " " + problem);
  }
  if (buffer_.starts_with(kByteOrderMark)) start_ = kByteOrderMark.size();
}

bool FileBuffer::gzipped() const { return gzdirect(stream_.get()) == 0; }

void FileBuffer::Read(size_t count) {
  buffer_.erase(0, std::exchange(start_, 0));
  const size_t kept = buffer_.size();
  buffer_.resize(kept + count);
  const int read = gzread(stream_.get(), &buffer_[kept], static_cast<unsigned>(count));
  int status = Z_OK;
  gzerror(stream_.get(), &status);
  if (status == Z_ERRNO) throw InputError("cannot read " + name() + ": " + std::generic_category().message(errno));
  if (status != Z_OK) throw InputError(name() + " is damaged or cut short: it cannot be unzipped to its end");
  buffer_.resize(kept + read);
  ended_ = static_cast<size_t>(read) < count;
  Pulse();
}

void FileBuffer::Drop(size_t count) {
  line_ += CountLineEnds(bytes().substr(0, count));
  start_ += count;
  if (!ended_ && bytes().size() < kWindow / 2) Read(kWindow);
}

void FileBuffer::Grow(const char* likely_cause) {
  const size_t size = bytes().size();
  if (size > kMostRecordBytes) {
    Fail(absl::StrCat("a row may have at most ", kMostRecordBytes >> 20U, " MiB. ", likely_cause));
  }
  Read(std::min(size, kMostRecordBytes + 1 - size));
}

std::string_view FileBuffer::WholeLines() {
  while (!ended_ && bytes().find('\n') == std::string_view::npos) Grow("Each row needs a line of its own");
  return ended_ ? bytes() : bytes().substr(0, bytes().rfind('\n') + 1);
}

void FileBuffer::Fail(const std::string& problem) const { FailAtLine(name(), line_, problem); }

void FailAtLine(const std::string& file, int64_t line, const std::string& problem) {
  throw InputError(absl::StrCat(file, ":", line, ": ", problem));
}

void RequireUtf8(std::string_view text, const std::string& file, int64_t line) {
  const size_t broken = std::min(FindBrokenUtf8(text), text.find('\0'));
  if (broken == std::string_view::npos) return;
  FailAtLine(file, line + CountLineEnds(text.substr(0, broken)), "not text in UTF-8; save the file as UTF-8");
}

int64_t CountLineEnds(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) ++count;
  return count;
}

}  // namespace reins
