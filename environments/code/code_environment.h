#pragma once

#include <memory>
#include <string>

#include "environments/environment.h"

namespace reins {

struct CodeEnvConfig;  // spec/config/env_config.h

// Runs the Python in each reply, in a sandbox for each conversation. Throws InputError, which names `key`, if a sandbox
// cannot start here.
std::unique_ptr<Environment> MakeCodeEnvironment(const CodeEnvConfig& config, const std::string& key);

}  // namespace reins
