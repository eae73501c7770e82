#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

namespace reins::monitor {

// The whole lines of a file that may still be growing. A file that cannot be read has none.
class LineReader {
 public:
  LineReader(std::filesystem::path file, int64_t offset, size_t longest_line);

  // Without its newline, and valid until the next call. Throws InputError for one that is too long.
  std::optional<std::string_view> Next();

  // Where the next line starts.
  int64_t offset() const { return offset_; }

 private:
  std::filesystem::path path_;
  std::ifstream file_;
  int64_t offset_;
  size_t longest_line_;
  std::string buffer_;
  size_t start_ = 0;  // Of the next line, in the buffer.
};

}  // namespace reins::monitor
