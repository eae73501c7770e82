#pragma once

#include <memory>

#include "environments/environment.h"

namespace reins {

struct VisionEnvConfig;  // spec/config/env_config.h

// One turn, whose reward is the weighted mean of the reward functions. docs/reference/environments.md describes them.
std::unique_ptr<const Judge> MakeVisionJudge(const VisionEnvConfig& config);

}  // namespace reins
