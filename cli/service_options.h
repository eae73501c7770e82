#pragma once

// The options of the commands that host a controller or an agent.

#include "base/clock.h"
#include "cli/command.h"

namespace reins {

Parameter HeartbeatParameter();
Seconds HeartbeatTimeout(const Arguments& arguments);

Parameter ShareGpusParameter();
bool SharesGpus(const Arguments& arguments);

}  // namespace reins
