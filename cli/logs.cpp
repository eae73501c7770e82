#include <absl/strings/str_cat.h>

#include <iostream>

#include "base/logging.h"
#include "cli/job_command.h"
#include "cli/terminal.h"

namespace reins {
namespace {

constexpr const char* kFollow = "-f,--follow";

int Logs(const Arguments& arguments) {
  const uint64_t id = JobIdOf(arguments);
  const JobClient client = Connect(arguments);
  const bool follow = arguments.Has(kFollow);
  const bool timestamps = arguments.Has("--timestamps");
  int64_t last_number = 0;
  const auto print = [&](const proto::LogLine& line) {
    if (const int64_t lost = line.number() - last_number - 1; lost > 0) {
      LogInfo(absl::StrCat("The log was too long, and has lost ", lost, " lines here"));
    }
    last_number = line.number();
    const std::string stamp = timestamps ? LocalTime(line.time()) + "  " : "";
    std::cout << stamp << PrintableLines(line.text(), stamp) << '\n';
    if (follow) std::cout.flush();
  };
  if (follow) {
    client.Wait(id, print);
  } else {
    client.ReadLog(id, print);
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "logs",
    .section = Command::kCluster,
    .summary = "Print a job's log, over all its attempts",
    .example = "reins logs 7\n"
               "reins logs 7 -f --timestamps",
    .parameters = JobParameters({
        {kFollow, "Go on until the job ends", Parameter::kFlag},
        {"--timestamps", "Start each line with its local time", Parameter::kFlag},
    }),
    .run = Logs,
});

}  // namespace
}  // namespace reins
