#pragma once

#include <nlohmann/json_fwd.hpp>

namespace reins {

// Keeps keys in the order written, which chat templates and saved configs show to people.
using Json = nlohmann::ordered_json;

}  // namespace reins
