#include <absl/strings/str_cat.h>

#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "base/logging.h"
#include "cli/job_command.h"
#include "cli/terminal.h"
#include "controller/job_words.h"

namespace reins {
namespace {

constexpr int32_t kShownByDefault = 100;
constexpr int32_t kLargestPage = 1000;
constexpr size_t kNameColumns = 32;
constexpr size_t kNoteColumns = 80;

using NewestFirst = std::map<uint64_t, proto::Job, std::greater<>>;

std::string Note(const proto::Job& job) {
  if (!job.reason().empty()) return job.reason().substr(0, job.reason().find('\n'));
  if (job.state() != proto::Job::RUNNING || job.shares().empty()) return "";
  const size_t others = NodesOf(job).size() - 1;
  return absl::StrCat("on ", job.shares(0).node(), others > 0 ? absl::StrCat(" and ", others, " more") : "");
}

void PrintTable(const NewestFirst& jobs) {
  std::vector<std::vector<std::string>> rows{
      {"ID", "NAME", "USER", "STATE", "STEP", "NEEDS", "PRIORITY", "SUBMITTED", "NOTE"}};
  bool any_note_cut = false;
  for (const auto& [id, job] : jobs) {
    any_note_cut |= job.reason().size() > kNoteColumns;
    rows.push_back({absl::StrCat(id), Shortened(job.name(), kNameColumns), Shortened(job.user(), kNameColumns),
                    NameOf(job.state()), StepsOf(job), Describe(job.needs()), absl::StrCat(job.priority()),
                    Ago(job.submitted_at()), Shortened(Note(job), kNoteColumns)});
  }
  std::cout << FormatTable(std::move(rows)) << std::flush;
  if (any_note_cut) LogInfo("`reins status ID` gives the whole of a note");
}

int Jobs(const Arguments& arguments) {
  const JobClient client = Connect(arguments);
  const bool all = arguments.Has("--all");
  // By id, because an old job that is running comes on the first page and again on its own.
  NewestFirst jobs;
  uint64_t before = 0;
  do {
    proto::JobList page = client.List(all ? kLargestPage : kShownByDefault, before);
    for (proto::Job& job : *page.mutable_jobs()) jobs.try_emplace(job.id(), std::move(job));
    before = page.before();
  } while (all && before != 0);

  if (arguments.Has("--json")) {
    Json list = Json::array();
    for (const auto& [id, job] : jobs) list.push_back(ToJson(job));
    PrintJson(list);
  } else {
    PrintTable(jobs);
  }
  std::cout.flush();
  if (before != 0) {
    LogInfo(
        absl::StrCat("These are the newest ", kShownByDefault, " jobs and all that run; --all lists older ones too"));
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "jobs",
    .section = Command::kCluster,
    .summary = "List the newest jobs, and all that are running",
    .example = "reins jobs\n"
               "reins jobs --all --json",
    .parameters = ClientParameters({
        {"--all", "List every stored job", Parameter::kFlag},
        {"--json", "Print an array with an object for each job", Parameter::kFlag},
    }),
    .run = Jobs,
});

}  // namespace
}  // namespace reins
