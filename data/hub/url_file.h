#pragma once

#include <filesystem>
#include <string>

#include "data/hub/hub_settings.h"

namespace reins {

// A copy among the cache's assets, under the name that the URL ends in. An earlier copy serves if the server says that
// the file is the same, if it does not answer promptly, or in offline mode. Throws Error.
std::filesystem::path FetchUrl(const HubSettings& settings, const std::string& url);

}  // namespace reins
