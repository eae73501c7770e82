#pragma once

// The option of every command that hosts a controller.

#include "base/clock.h"
#include "cli/command.h"

namespace reins {

Parameter HeartbeatParameter();
Seconds HeartbeatTimeout(const Arguments& arguments);

}  // namespace reins
