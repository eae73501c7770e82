#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "base/logging.h"
#include "cli/job_command.h"
#include "cli/terminal.h"
#include "controller/job_words.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

std::optional<int32_t> Count(const Arguments& arguments, const std::string& option) {
  if (!arguments.Has(option)) return std::nullopt;
  const std::string& text = arguments.Value(option);
  if (int32_t count = 0; absl::SimpleAtoi(text, &count) && count >= 1 && count <= kMostWorkers) return count;
  throw InputError(absl::StrCat(option, " is ", Printable(text), "; give a whole number from 1 to ", kMostWorkers));
}

int Scale(const Arguments& arguments) {
  proto::ScaleRequest request;
  request.set_id(JobIdOf(arguments));
  if (const std::optional<int32_t> count = Count(arguments, "--generators")) request.set_generators(*count);
  if (const std::optional<int32_t> count = Count(arguments, "--nodes")) request.set_nodes(*count);
  if (const std::optional<int32_t> count = Count(arguments, "--gpus-per-node")) request.set_devices_per_node(*count);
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
    .summary = "Change a job's size: its generators as it runs, and its trainers through a checkpoint",
    .example = "reins scale 7 --generators 16",
    .parameters = JobParameters({
        {"--generators", "How many workers only generate", Parameter::kOptional},
        {"--nodes", "How many nodes train", Parameter::kOptional},
        {"--gpus-per-node", "How many workers train on each of those", Parameter::kOptional},
    }),
    .run = Scale,
});

}  // namespace
}  // namespace reins
