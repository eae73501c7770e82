#include <absl/strings/str_cat.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "base/error.h"
#include "base/files.h"
#include "base/logging.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "controller/monitor/comparison.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using monitor::ComparedRun;

constexpr size_t kMostRuns = 64;

void RequireRoomFor(const fs::path& output) {
  if (!fs::is_directory(fs::absolute(output).parent_path())) {
    throw InputError(absl::StrCat("--output is in ", output.parent_path().string(), ", which is not a folder"));
  }
  if (!fs::exists(output) || (fs::is_regular_file(output) && fs::is_empty(output))) return;
  std::string start(monitor::kComparisonStart.size(), '\0');
  if (fs::is_regular_file(output)) std::ifstream(output).read(start.data(), std::ssize(start));
  if (start != monitor::kComparisonStart) {
    throw InputError(output.string() + " exists and is not an earlier comparison; name another file with --output");
  }
}

void PrintDifferences(const std::vector<ComparedRun>& runs) {
  std::vector<std::vector<std::string>> rows{{"Key"}};
  for (const ComparedRun& run : runs) {
    if (run.settings) {
      rows.front().push_back(run.name);
    } else {
      LogWarning(Printable(run.name) + " has no config.yaml, so only its curves are compared");
    }
  }
  if (rows.front().size() <= 2) return;
  for (const monitor::Difference& difference : monitor::Differences(runs)) {
    std::vector<std::string>& row = rows.emplace_back(1, difference.key);
    for (const auto& value : difference.values) row.push_back(value.value_or("(not set)"));
  }
  std::cout << (rows.size() > 1 ? FormatTable(rows) : "The configs are the same\n");
}

int Compare(const Arguments& arguments) {
  const std::vector<std::string>& paths = arguments.Values("LOG_DIR");
  if (paths.empty() || paths.size() > kMostRuns) {
    throw InputError(absl::StrCat("give from 1 to ", kMostRuns, " runs, such as logs/exp_001 logs/exp_002"));
  }
  const fs::path output = arguments.Has("--output") ? arguments.Value("--output") : "compare.html";
  if (output.empty()) throw InputError("--output is empty; name a file, such as compare.html");
  RequireRoomFor(output);
  std::vector<ComparedRun> runs(paths.size());
  std::ranges::transform(paths, runs.begin(), monitor::ReadRun);
  for (const ComparedRun& run : runs) {
    if (run.curves.empty()) LogWarning(Printable(run.name) + " has no whole line of metrics, so it has no curves");
  }
  PrintDifferences(runs);
  WriteFileDurably(output, monitor::ComparisonPage(runs));
  LogInfo("The curves are in " + output.string());
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "compare",
    .section = Command::kResults,
    .summary = "Show how runs' configs differ, and draw their curves together",
    .example = "reins compare logs/exp_001 logs/exp_002\n"
               "reins compare logs/exp_* --output all.html",
    .parameters = {{"LOG_DIR", "A run: a log_dir, one of its exp_NNN, a metrics.jsonl, or NeMo RL's metrics JSON",
                    Parameter::kRepeated},
                   {"--output", "The HTML file to write (default: compare.html)", Parameter::kOptional, "FILE"}},
    .run = Compare,
});

}  // namespace
}  // namespace reins
