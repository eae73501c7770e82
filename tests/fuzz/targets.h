#pragma once

#include <map>
#include <string>
#include <string_view>

namespace reins::fuzz {

// Gives one input to a parser, and returns whether the parser took it. A refusal is an InputError, which is caught.
// Any other exception is a finding, and so is a broken property, which aborts.
// Where a parser has several inputs, a line of %%%% separates them.
using Target = bool (*)(std::string_view input);

// Each has seeds in seeds/NAME/, and a dictionary in dictionaries/NAME.dict.
const std::map<std::string, Target>& Targets();

}  // namespace reins::fuzz
