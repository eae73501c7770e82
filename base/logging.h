#pragma once

#include <string_view>

namespace reins {

// Each writes one line for people to standard error, which leaves standard output to a command's result.
// Any thread may call them, and they need no set-up.
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
void LogError(std::string_view message);

}  // namespace reins
