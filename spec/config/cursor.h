#pragma once

#include <string>
#include <string_view>

namespace reins::config {

// A place in text that is being parsed.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  bool AtEnd() const { return rest_.empty(); }
  bool Sees(std::string_view word) const { return rest_.starts_with(word); }
  bool SeesOneOf(std::string_view characters) const {
    return !AtEnd() && characters.find(rest_.front()) != std::string_view::npos;
  }

  // Steps over `word` if it comes next.
  bool Skip(std::string_view word) {
    if (!Sees(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  // At most `count` characters.
  std::string Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return std::string(taken);
  }
  std::string TakeWhile(std::string_view characters) { return Take(rest_.find_first_not_of(characters)); }
  std::string TakeUntil(std::string_view characters) { return Take(rest_.find_first_of(characters)); }
  std::string TakeSpaces() { return TakeWhile(" \t"); }

  // In an unquoted argument: the character that a backslash protects, or else the backslash.
  std::string TakeEscape() {
    Skip("\\");
    return SeesOneOf("\\()[]{}:=, \t") ? Take(1) : "\\";
  }

 private:
  std::string_view rest_;
};

}  // namespace reins::config
