#include "controller/monitor/line_reader.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "base/error.h"

namespace reins::monitor {

LineReader::LineReader(std::filesystem::path file, int64_t offset, size_t longest_line)
    : path_(std::move(file)), offset_(offset), longest_line_(longest_line) {
  // Opening a named pipe would wait for ever.
  if (std::error_code ignored; std::filesystem::is_regular_file(path_, ignored)) file_.open(path_, std::ios::binary);
  file_.seekg(offset);
}

std::optional<std::string_view> LineReader::Next() {
  constexpr size_t kChunk = 1 << 16;
  size_t end = buffer_.find('\n', start_);
  while (end == std::string::npos) {
    buffer_.erase(0, std::exchange(start_, 0));
    const size_t held = buffer_.size();
    if (held > longest_line_) {
      throw InputError(absl::StrCat(path_.string(), " has a line of more than ", longest_line_ >> 20, " MiB"));
    }
    buffer_.resize(held + kChunk);
    buffer_.resize(held + file_.read(buffer_.data() + held, kChunk).gcount());
    if (buffer_.size() == held) return std::nullopt;
    end = buffer_.find('\n', held);
  }
  const std::string_view line(buffer_.data() + start_, end - start_);
  offset_ += std::ssize(line) + 1;
  start_ = end + 1;
  return line;
}

}  // namespace reins::monitor
