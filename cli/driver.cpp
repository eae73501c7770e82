#include "controller/driver/driver.h"

#include "cli/command.h"

namespace reins {
namespace {

const CommandRegistration kRegistration({
    .name = "driver",
    .summary = "Run the loop of one attempt at a job. Only an agent starts this",
    .example = "reins run configs/quickstart.yaml",
    .run = [](const Arguments&) -> int { RunDriver(); },
    .hidden = true,
});

}  // namespace
}  // namespace reins
