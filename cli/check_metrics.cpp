#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "algorithms/checks/evaluator.h"
#include "base/error.h"
#include "cli/command.h"

namespace reins {
namespace {

using Row = std::array<std::string, 4>;

void PrintTable(std::vector<Row> rows) {
  constexpr size_t kWidestColumn = 100;  // A longer cell pushes only its own row.
  std::array<size_t, 4> widths{};
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      std::ranges::replace_if(row[i], absl::ascii_iscntrl, ' ');
      if (row[i].size() <= kWidestColumn) widths[i] = std::max(widths[i], row[i].size());
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) absl::StrAppendFormat(&line, "%-*s  ", static_cast<int>(widths[i]), row[i]);
    std::cout << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

int CheckMetrics(const Arguments& arguments) {
  if (!arguments.Has("CHECK")) throw InputError(R"(give at least one check, such as 'min(data["train/loss"]) < 0.5')");
  const checks::History data = checks::ReadHistory(arguments.Value("PATH"));
  std::vector<Row> rows{{"Status", "Check", "Value", "Message"}};
  bool all_passed = true;
  for (const std::string& check : arguments.Values("CHECK")) {
    const checks::Verdict verdict = checks::RunCheck(check, data);
    rows.push_back({verdict.passed ? "PASS" : "FAIL", check, verdict.value.value_or("N/A"), verdict.message});
    all_passed &= verdict.passed;
  }
  PrintTable(std::move(rows));
  return all_passed ? kExitSuccess : kExitFailure;
}

const CommandRegistration kRegistration({
    .name = "check-metrics",
    .summary = "Test logged metrics with checks in NeMo RL's language",
    .example = R"(reins check-metrics logs 'mean(data["train/reward"], -10, 0) > 0.8')",
    .parameters = {{"PATH", "A log_dir, one of its exp_NNN, a metrics.jsonl, or NeMo RL's metrics JSON"},
                   {"CHECK", "Conditions, all of which must hold", Parameter::kRepeated}},
    .run = CheckMetrics,
});

}  // namespace
}  // namespace reins
