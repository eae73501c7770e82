#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;

namespace reins {

// A window that moves over a file, unzipped if it is gzipped, and with no byte-order mark. Failures throw InputError.
class FileBuffer {
 public:
  explicit FileBuffer(std::filesystem::path file);

  // Empty only at the end of the file. Drop and Grow end its life.
  std::string_view bytes() const { return std::string_view(buffer_).substr(start_); }
  bool reaches_the_end() const { return ended_; }
  int64_t line() const { return line_; }  // Of the first byte.
  bool gzipped() const;
  std::string name() const { return file_.string(); }

  void Drop(size_t count);

  // For a record that does not end inside the window. Throws once it is longer than kMostRecordBytes.
  void Grow(const char* likely_cause);

  // The whole lines at the front, of which there is at least one unless the file has ended.
  std::string_view WholeLines();

  [[noreturn]] void Fail(const std::string& problem) const;

 private:
  void Read(size_t count);

  std::filesystem::path file_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> stream_;
  std::string buffer_;
  size_t start_ = 0;
  bool ended_ = false;
  int64_t line_ = 1;
};

[[noreturn]] void FailAtLine(const std::string& file, int64_t line, const std::string& problem);

// `line` is that of the first byte.
void RequireUtf8(std::string_view text, const std::string& file, int64_t line);

int64_t CountLineEnds(std::string_view text);

// Visits each line that is not blank, and its number.
template <typename Visit>
void ForEachLine(std::string_view text, int64_t line, const Visit& visit) {
  for (size_t start = 0; start < text.size(); ++line) {
    const std::string_view content = text.substr(start, text.find('\n', start) - start);
    if (content.find_first_not_of(" \t\r") != std::string_view::npos) visit(content, line);
    start += content.size() + 1;
  }
}

}  // namespace reins
