#pragma once

#include <filesystem>

namespace reins {

// share/reins, which holds configs/ and examples/. A build folder and an installation both have it beside the bin/ of
// the running program, so either may be moved, or reached through a link.
const std::filesystem::path& SharedFolder();

}  // namespace reins
