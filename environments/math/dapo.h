#pragma once

// DAPO's answer checker compares strings, and computes nothing. Its rules are kept as they are, odd ones included,
// because recipes' scores depend on them.

#include <optional>
#include <string>
#include <string_view>

namespace reins {

// The rest of the last line with "Answer:", in the reply's last 300 characters, normalized.
std::optional<std::string> FindDapoAnswer(std::string_view reply);

std::string NormalizeDapoAnswer(std::string_view answer);

}  // namespace reins
