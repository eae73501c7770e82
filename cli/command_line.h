#pragma once

#include <string>
#include <vector>

namespace reins {

// Runs the command that the words after `reins` name, and returns its exit status. Bad usage throws InputError.
int RunCommandLine(std::vector<std::string> words);

}  // namespace reins
