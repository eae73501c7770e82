#include "environments/math/boxes.h"

#include <vector>

#include "environments/math/scan.h"

namespace reins::math {
namespace {

// Math-Verify's distances.
constexpr size_t kAdjacent = 10;
constexpr size_t kListed = 70;

size_t CommandSize(std::string_view text) { return PrefixSize(text, {"\\boxed", "\\fbox"}); }

size_t FindLastCommand(std::string_view text) {
  size_t at = text.rfind('\\');
  while (at != kNowhere && CommandSize(text.substr(at)) == 0) at = text.substr(0, at).rfind('\\');
  return at;
}

bool SeparatesItems(std::string_view gap) {
  for (size_t at = 0; at < gap.size();) {
    const size_t letters = RunAt(gap, at, IsLetter);
    if (IsOneOf(gap[at], ",;") || IsListed(gap.substr(at, letters), " and or ")) return true;
    at += std::max<size_t>(letters, 1);
  }
  return false;
}

}  // namespace

std::string Unbox(std::string_view text, Boxes which) {
  std::vector<std::string_view> contents;  // From the last to the first.
  for (size_t command = FindLastCommand(text); command != kNowhere; command = FindLastCommand(text)) {
    const size_t opening = SkipWhitespace(text, command + CommandSize(text.substr(command)));
    const size_t closing = At(text, opening) == '{' ? ClosingBrace(text, opening) : kNowhere;
    if (closing == kNowhere) {
      if (contents.empty()) return std::string(text.substr(opening));
      break;
    }
    std::string_view content = Trim(text.substr(opening + 1, closing - opening - 1));
    if (content.ends_with('.') && !content.ends_with("..")) content.remove_suffix(1);  // The sentence's.
    const bool repeats = !contents.empty() && contents.back() == content;
    if (which == Boxes::kLast && !contents.empty()) {
      const std::string_view gap = text.substr(closing + 1);
      if (gap.size() >= kAdjacent && (repeats || gap.size() >= kListed || !SeparatesItems(gap))) break;
    }
    if (!repeats) contents.push_back(content);
    text = text.substr(0, command);
  }
  if (contents.empty()) return std::string(text);
  // With a space, or \boxed{1} and \boxed{200} would be 1,200.
  std::string joined(contents.back());
  for (auto content = contents.rbegin() + 1; content != contents.rend(); ++content)
    joined.append(", ").append(*content);
  return joined;
}

}  // namespace reins::math
