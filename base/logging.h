#pragma once

#include <string_view>

namespace reins {

// Each writes one line for people to standard error, which leaves standard output to a command's result.
// Any thread may call them, and they need no set-up.
void LogInfo(std::string_view message);
void LogWithTime(std::string_view message);  // For the programs that run for weeks.
void LogWarning(std::string_view message);
void LogError(std::string_view message);

}  // namespace reins
