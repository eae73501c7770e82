#include "cli/job_command.h"

namespace reins {
namespace {

int Wait(const Arguments& arguments) {
  const uint64_t id = JobIdOf(arguments);
  return Conclude(Connect(arguments).Wait(id, nullptr));
}

const CommandRegistration kRegistration({
    .name = "wait",
    .section = Command::kCluster,
    .summary = "Wait until a job ends, and exit 0 only if it finished",
    .example = "reins wait 7 && reins export results/grpo my-model",
    .parameters = JobParameters(),
    .run = Wait,
});

}  // namespace
}  // namespace reins
