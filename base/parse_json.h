#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/json.h"

namespace reins {

inline constexpr size_t kMostJsonBytes = size_t{64} << 20U;
inline constexpr size_t kMostJsonValues = 2'000'000;
inline constexpr size_t kMostJsonDepth = 100;

// For JSON that came from a user. Unlike Json::parse it is linear in an object's keys, and what it returns is small
// and shallow enough to copy, compare and print, all of which recurse. Throws InputError, which begins with `name`.
Json ParseJson(std::string_view text, const std::string& name);

}  // namespace reins
