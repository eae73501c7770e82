#include <iostream>

#include "algorithms/checks/evaluator.h"
#include "base/error.h"
#include "cli/command.h"
#include "cli/terminal.h"

namespace reins {
namespace {

int CheckMetrics(const Arguments& arguments) {
  if (!arguments.Has("CHECK")) throw InputError(R"(give at least one check, such as 'min(data["train/loss"]) < 0.5')");
  const checks::History data = checks::ReadHistory(arguments.Value("PATH"));
  std::vector<std::vector<std::string>> rows{{"Status", "Check", "Value", "Message"}};
  bool all_passed = true;
  for (const std::string& check : arguments.Values("CHECK")) {
    const checks::Verdict verdict = checks::RunCheck(check, data);
    rows.push_back({verdict.passed ? "PASS" : "FAIL", check, verdict.value.value_or("N/A"), verdict.message});
    all_passed &= verdict.passed;
  }
  std::cout << FormatTable(std::move(rows));
  return all_passed ? kExitSuccess : kExitFailure;
}

const CommandRegistration kRegistration({
    .name = "check-metrics",
    .section = Command::kResults,
    .summary = "Test logged metrics with checks in NeMo RL's language",
    .details = "It exits 0 if all hold, and 1 if not.",
    .example = "reins check-metrics logs 'mean(data[\"train/reward\"], -10, 0) > 0.8'  # Over the last 10 steps\n"
               "reins check-metrics logs/exp_001 'data[\"validation/accuracy\"][\"15\"] > 0.5'  # At step 15",
    .parameters = {{"PATH", "A log_dir, one of its exp_NNN, a metrics.jsonl, or NeMo RL's metrics JSON"},
                   {"CHECK", "Conditions, all of which must hold", Parameter::kRepeated}},
    .run = CheckMetrics,
});

}  // namespace
}  // namespace reins
