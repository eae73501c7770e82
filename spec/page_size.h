#pragma once

#include <cstdint>

namespace reins {

// Tokens in a page of the KV cache: one tile of the decode kernel.
inline constexpr int64_t kPageTokens = 64;

}  // namespace reins
