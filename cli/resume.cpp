#include "cli/job_command.h"

namespace reins {
namespace {

int Resume(const Arguments& arguments) {
  const uint64_t id = JobIdOf(arguments);
  const JobClient client = Connect(arguments);
  const bool wait = arguments.Has("--wait");
  int64_t earlier_lines = 0;
  if (wait) client.ReadLog(id, [&](const proto::LogLine& line) { earlier_lines = line.number(); });
  Announce(client.Resume(id));
  return wait ? WatchToTheEnd(client, id, earlier_lines) : kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "resume",
    .section = Command::kCluster,
    .summary = "Queue a job again that ended before its last step",
    .details = "It goes on from its newest checkpoint.",
    .example = "reins resume 7 --wait",
    .parameters = JobParameters({
        {"--wait", "Show the job's log until it ends, and exit as `reins wait` does", Parameter::kFlag},
    }),
    .run = Resume,
});

}  // namespace
}  // namespace reins
