#include "controller/driver/driver.h"

#include "cli/command.h"

namespace reins {
namespace {

const CommandRegistration kRegistration({
    .name = "driver",
    .section = Command::kHidden,
    .summary = "Run the loop of one attempt at a job",
    .details = "Only an agent starts this, as part of `reins run` or of a submitted job.",
    .example = "reins run quickstart",
    .run = [](const Arguments&) -> int { RunDriver(); },
});

}  // namespace
}  // namespace reins
