#pragma once

#include <string>

#include "base/json.h"

namespace reins {

// What Json::dump gives, several times faster, for a value whose strings are known to be UTF-8. Binary values are null.
std::string JsonText(const Json& value);

}  // namespace reins
