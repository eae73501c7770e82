#pragma once

#include <string>

#include "cli/command.h"

namespace reins {

// What `reins --help` and `reins COMMAND --help` print.
std::string GeneralHelp();
std::string HelpOf(const Command& command);

// "reins export CHECKPOINT DIR [OPTION...]"
std::string Synopsis(const Command& command);

}  // namespace reins
