#include <absl/strings/str_cat.h>

#include "base/logging.h"
#include "cli/job_command.h"
#include "controller/job_words.h"

namespace reins {
namespace {

int Cancel(const Arguments& arguments) {
  const uint64_t id = JobIdOf(arguments);
  const bool now = arguments.Has("--now");
  const proto::Job job = Connect(arguments).Cancel(id, now);
  if (HasEnded(job)) {
    Announce(job);
  } else if (now) {
    LogInfo(absl::StrCat("Job ", id, " is ending, without a save"));
  } else {
    LogInfo(absl::StrCat("Job ", id, " will end its step", job.checkpoint_dir().empty() ? "" : ", save",
                         " and stop. `reins wait ", id, "` waits for that, and `reins cancel ", id,
                         " --now` ends it at once"));
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "cancel",
    .section = Command::kCluster,
    .summary = "End a job",
    .details = "One that is running first ends its step and saves, so that `reins resume` can go on from there.",
    .example = "reins cancel 7\n"
               "reins cancel 7 --now",
    .parameters = JobParameters({{"--now", "End it at once, losing the steps since its last checkpoint",
                                  Parameter::kFlag}}),
    .run = Cancel,
});

}  // namespace
}  // namespace reins
