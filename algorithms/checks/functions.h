#pragma once

// Everything that a check can call. Each throws Error for an unknown name, or for arguments that do not suit it.

#include <string>
#include <utility>
#include <vector>

#include "algorithms/checks/value.h"

namespace reins::checks {

// Each with its keyword, or "".
using CallArguments = std::vector<std::pair<std::string, Value>>;

Value CallFunction(const std::string& name, const CallArguments& arguments, Budget& budget);
Value CallMethod(const std::string& name, const Value& dict, const Values& arguments, Budget& budget);

}  // namespace reins::checks
