#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <array>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/job_command.h"
#include "cli/terminal.h"
#include "controller/job_words.h"

namespace reins {
namespace {

constexpr std::array kHeadlineMetrics{"train/reward", "train/loss", "validation/accuracy",
                                      "timing/train/total_step_time"};

// Leaves out a line that has nothing to say.
void PrintLine(const std::string& label, const std::string& value) {
  constexpr size_t kLabelColumns = 13;
  if (value.empty()) return;
  std::cout << absl::StrFormat("%-*s%s\n", kLabelColumns, label,
                               PrintableLines(value, std::string(kLabelColumns, ' ')));
}

std::string When(double time) { return time > 0 ? absl::StrFormat("%s, %s", LocalTime(time), Ago(time)) : ""; }

std::string Placement(const proto::Job& job) {
  return absl::StrJoin(job.shares(), "\n", [](std::string* out, const proto::Share& share) {
    absl::StrAppendFormat(out, "%s, device %s", Printable(share.node()), absl::StrJoin(share.devices(), ","));
  });
}

std::string Generators(const proto::Job& job) {
  std::map<std::string, std::vector<std::string>> devices;
  for (const proto::Generator& generator : job.generators()) {
    devices[generator.node()].push_back(
        absl::StrFormat("%d%s", generator.device(), generator.leaving() ? " (leaving)" : ""));
  }
  return absl::StrJoin(devices, "\n", [](std::string* out, const auto& entry) {
    absl::StrAppendFormat(out, "%s, device %s", Printable(entry.first), absl::StrJoin(entry.second, ","));
  });
}

std::string Headlines(const proto::Progress& progress) {
  std::vector<std::string> lines;
  for (const char* name : kHeadlineMetrics) {
    const auto found = progress.metrics().find(name);
    if (found != progress.metrics().end()) lines.push_back(absl::StrFormat("%s %.4g", name, found->second));
  }
  return absl::StrJoin(lines, "\n");
}

std::string Checkpoint(const proto::Job& job) {
  const std::string folder = Printable(job.checkpoint_dir());
  if (folder.empty()) return "off";
  const int64_t step = job.progress().checkpoint_step();
  if (step == 0) return "none yet, in " + folder;
  return absl::StrFormat("step %d, %sin %s", step, job.checkpointed_at() > 0 ? Ago(job.checkpointed_at()) + ", " : "",
                         folder);
}

void PrintForPeople(const proto::Job& job) {
  const proto::Progress& progress = job.progress();
  PrintLine(absl::StrFormat("Job %d", job.id()), Printable(job.name()));
  PrintLine("State", NameOf(job.state()));
  PrintLine("Reason", job.reason());
  PrintLine("Recipe", Printable(absl::StrFormat("%s on %s", job.algorithm(), job.model())));
  PrintLine("User", Printable(job.user()));
  PrintLine("Needs", absl::StrFormat("%s, at priority %d", Describe(job.needs()), job.priority()));
  PrintLine("Nodes", Placement(job));
  PrintLine("Generators", Generators(job));
  PrintLine("Device", Printable(progress.device()));
  PrintLine("Step", StepsOf(job));
  PrintLine("Metrics", Headlines(progress));
  PrintLine("Checkpoint", Checkpoint(job));
  if (job.attempts() > 1)
    PrintLine("Attempts", absl::StrFormat("%d, %d after a fault", job.attempts(), job.restarts()));
  PrintLine("Last fault", job.last_fault());
  PrintLine("Submitted", When(job.submitted_at()));
  PrintLine("Started", When(job.started_at()));
  PrintLine("Ended", When(job.ended_at()));
  PrintLine("Runs in", Printable(job.working_directory()));
  PrintLine("Logs", Printable(progress.log_folder()));
  PrintLine("Model", Printable(progress.model_folder()));
}

void PrintField(const Json& job, const std::string& name) {
  if (!job.contains(name)) {
    std::vector<std::string> names;
    for (const auto& field : job.items()) names.push_back(field.key());
    throw InputError("--field is " + Printable(name) + "; use one of " + absl::StrJoin(names, ", "));
  }
  const Json& value = job[name];
  if (value.is_string() || value.is_null()) {
    std::cout << (value.is_null() ? "" : Printable(value.get<std::string>())) << '\n';
  } else {
    PrintJson(value);
  }
}

int Status(const Arguments& arguments) {
  if (arguments.Has("--json") && arguments.Has("--field")) throw InputError("give --json or --field, not both");
  const uint64_t id = JobIdOf(arguments);
  const proto::Job job = Connect(arguments).Get(id);
  if (arguments.Has("--field")) {
    PrintField(ToJson(job), arguments.Value("--field"));
  } else if (arguments.Has("--json")) {
    PrintJson(ToJson(job));
  } else {
    PrintForPeople(job);
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "status",
    .section = Command::kCluster,
    .summary = "Show how far a job has come, and why it waits or has ended",
    .example = "reins status 7\n"
               "reins status 7 --field log_folder  # For a script",
    .parameters = JobParameters({
        {"--json", "Print one object, with the job's latest metrics", Parameter::kFlag},
        {"--field", "Print one field of that object, without quotes", Parameter::kOptional, "NAME"},
    }),
    .run = Status,
});

}  // namespace
}  // namespace reins
