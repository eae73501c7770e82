#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace reins::config {

// Splits a command as a POSIX shell would, with its quotes and backslashes. Throws std::invalid_argument, which says
// what to do, for an open quote and for what only a shell could carry out: pipes, redirections and expansions.
std::vector<std::string> SplitShellWords(std::string_view command);

// Text that SplitShellWords, or a shell, splits into these words.
std::string JoinShellWords(const std::vector<std::string>& words);

}  // namespace reins::config
