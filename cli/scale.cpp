#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "base/logging.h"
#include "cli/job_command.h"
#include "controller/job_words.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

int Scale(const Arguments& arguments) {
  proto::ScaleRequest request;
  request.set_id(JobIdOf(arguments));
  if (const auto count = arguments.Number("--generators", 1, kMostWorkers)) request.set_generators(*count);
  if (const auto count = arguments.Number("--nodes", 1, kMostWorkers)) request.set_nodes(*count);
  if (const auto count = arguments.Number("--gpus-per-node", 1, kMostWorkers)) request.set_devices_per_node(*count);
  if (!request.has_generators() && !request.has_nodes() && !request.has_devices_per_node()) {
    throw InputError("give --generators, --nodes or --gpus-per-node; `reins status` shows the job's size");
  }
  const proto::Job job = Connect(arguments).Scale(request);
  LogInfo(absl::StrCat("Job ", job.id(), " now needs ", Describe(job.needs())));
  Announce(job);
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "scale",
    .section = Command::kCluster,
    .summary = "Change how many workers a job has",
    .details = "Generators change as it runs, and trainers through a checkpoint.",
    .example = "reins scale 7 --generators 16\n"
               "reins scale 7 --nodes 4 --gpus-per-node 8",
    .parameters = JobParameters({
        {"--generators", "How many workers only generate", Parameter::kOptional, "N"},
        {"--nodes", "How many nodes train", Parameter::kOptional, "N"},
        {"--gpus-per-node", "How many workers train on each of those", Parameter::kOptional, "N"},
    }),
    .run = Scale,
});

}  // namespace
}  // namespace reins
