#include "algorithms/supervised/supervised_algorithm.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "algorithms/training_call.h"

namespace reins {
namespace {

constexpr const char* kValidRows = "num_valid_samples";
constexpr const char* kOverlongRows = "num_overlong_samples";
constexpr const char* kAllTokens = "total_num_tokens";
constexpr std::array kCounts{kValidRows, kOverlongRows, kAllTokens, "global_valid_seqs", "global_valid_toks"};

std::vector<Example> Fetch(const ExampleSource& source, std::span<const int64_t> rows, Timings& timings) {
  const auto timed = timings.Time(phase::kData);
  return source.At(rows);
}

void AddCounts(std::span<const Example> examples, Metrics& metrics) {
  double overlong = 0;
  size_t tokens = 0;
  for (const Example& example : examples) {
    overlong += example.overlong ? 1 : 0;
    for (const Transcript& transcript : example.transcripts) tokens += example.overlong ? 0 : transcript.tokens.size();
  }
  metrics[kValidRows] = static_cast<double>(examples.size()) - overlong;  // A pair counts once.
  metrics[kOverlongRows] = overlong;
  metrics[kAllTokens] = static_cast<double>(tokens);
}

std::string Summarize(const Metrics& metrics, const std::string& loss) {
  std::string text = absl::StrFormat("loss %.4f", metrics.at(loss));
  if (metrics.contains("accuracy")) absl::StrAppendFormat(&text, "  accuracy %.1f%%", 100 * metrics.at("accuracy"));
  if (metrics.at(kOverlongRows) > 0) absl::StrAppendFormat(&text, "  %.0f too long", metrics.at(kOverlongRows));
  return text;
}

}  // namespace

SupervisedAlgorithm::SupervisedAlgorithm(const PreparedJob& job, const Groups& groups, Objective objective)
    : job_(job), data_(job.DataAs<ExampleData>()), groups_(groups), objective_(std::move(objective)) {}

std::optional<Report> SupervisedAlgorithm::Step(int64_t step, DataCursor& data, Timings& timings) {
  const std::optional<std::vector<int64_t>> rows = data.Next();
  if (!rows) return std::nullopt;
  const std::vector<Example> examples = Fetch(data_.train, *rows, timings);
  const Batch batch = MakeBatch(examples, timings);

  const auto timed = timings.Time(phase::kTraining);
  const OptimizerRates rates = RatesAt(job_.config.policy.schedule, step - 1, job_.steps);
  Metrics metrics = TrainOn(*groups_.policy, batch, std::ssize(batch.samples), rates).metrics;
  AddCounts(examples, metrics);
  return Report{.metrics = metrics, .summary = Summarize(metrics, "loss"), .notice = OverlongNotice(examples)};
}

std::vector<Report> SupervisedAlgorithm::Validate(int64_t /*step*/, Timings& timings) {
  std::vector<Report> reports;
  for (const auto& [name, source] : data_.validation) {
    reports.push_back(ValidateOn(source, timings));
    reports.back().validation_set = name;
  }
  return reports;
}

Report SupervisedAlgorithm::ValidateOn(const ExampleSource& source, Timings& timings) const {
  // The result does not depend on this size, and a smaller one than a step's would leave the device idle.
  const int64_t rows_at_once = std::max(job_.config.loop.validation.batch_size, job_.config.RowsPerStep());
  Report report;
  Metrics weighted;
  for (int64_t first = 0; first < source.size(); first += rows_at_once) {
    std::vector<int64_t> rows(std::min(rows_at_once, source.size() - first));
    std::iota(rows.begin(), rows.end(), first);
    const std::vector<Example> examples = Fetch(source, rows, timings);
    Metrics part = EvaluateOn(*groups_.policy, MakeBatch(examples, timings)).metrics;
    AddCounts(examples, part);
    MergeMetrics(part, part.at(objective_.mean_over), weighted);
    for (const char* count : kCounts) report.metrics[count] += part.at(count);
    if (report.notice.empty()) report.notice = OverlongNotice(examples);
  }
  const double weight = std::max(1.0, report.metrics.at(objective_.mean_over));
  report.metrics[objective_.validation_loss] = weighted["loss"] / weight;
  for (const std::string& name : objective_.other_means) report.metrics[name] = weighted[name] / weight;
  report.summary = absl::StrFormat("%s  %.0f %s", Summarize(report.metrics, objective_.validation_loss),
                                   report.metrics.at(kValidRows), job_.config.UsesPairs() ? "pairs" : "samples");
  return report;
}

std::string SupervisedAlgorithm::OverlongNotice(std::span<const Example> examples) const {
  const auto example = std::ranges::find(examples, true, &Example::overlong);
  if (example == examples.end()) return "";
  return absl::StrCat(example->row->Location(), " has ", example->Length(),
                      " tokens, and data.max_input_seq_length is ", job_.config.data.max_input_seq_length,
                      ". Such rows are masked, and counted in ", kOverlongRows);
}

LoopSettings SupervisedLoopSettings(const JobConfig& config, const Objective& objective) {
  std::vector<std::string> names{objective.validation_loss};
  names.insert(names.end(), objective.other_means.begin(), objective.other_means.end());
  names.insert(names.end(), kCounts.begin(), kCounts.end());
  return {.rows_per_batch_key = "policy.train_global_batch_size",
          .rows_per_batch = config.RowsPerStep(),
          .validation_metrics = std::move(names)};
}

}  // namespace reins
