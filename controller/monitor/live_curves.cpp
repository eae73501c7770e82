#include "controller/monitor/live_curves.h"

#include <algorithm>

#include "algorithms/checks/history.h"
#include "controller/monitor/line_reader.h"

namespace reins::monitor {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestLine = 1 << 20;

std::optional<int64_t> FirstStep(const fs::path& file) {
  LineReader reader(file, 0, kLongestLine);
  const std::optional<std::string_view> text = reader.Next();
  return text ? checks::ParseStepLine(*text).step : std::nullopt;
}

}  // namespace

bool LiveCurves::Update(const std::vector<fs::path>& folders, int64_t most_bytes) {
  if (!FindAttempts(folders)) {
    reading_ = 0;
    offset_ = 0;
    last_step_ = INT64_MIN;
    curves_.clear();
  }
  if (attempts_.empty()) return true;
  while (ReadAttempt(most_bytes)) {
    const auto later = std::find_if(attempts_.begin() + static_cast<ptrdiff_t>(reading_) + 1, attempts_.end(),
                                    [](const Attempt& attempt) { return attempt.first_step.has_value(); });
    if (later == attempts_.end()) return true;
    reading_ = later - attempts_.begin();
    offset_ = 0;
  }
  return false;
}

bool LiveCurves::FindAttempts(const std::vector<fs::path>& folders) {
  bool holds = folders.size() >= attempts_.size();
  attempts_.resize(folders.size());
  for (size_t i = 0; i < folders.size(); ++i) {
    Attempt& attempt = attempts_[i];
    if (const fs::path file = folders[i] / checks::kMetricsFile; file != attempt.file) {
      holds &= attempt.file.empty();
      attempt = {.file = file};
    }
    if (attempt.first_step) continue;
    attempt.first_step = FirstStep(attempt.file);
    if (attempt.first_step) holds &= *attempt.first_step > last_step_;
  }
  return holds;
}

// Returns whether it came to the attempt's end.
bool LiveCurves::ReadAttempt(int64_t& bytes_left) {
  int64_t end_step = INT64_MAX;
  for (size_t i = reading_ + 1; i < attempts_.size(); ++i) {
    end_step = std::min(end_step, attempts_[i].first_step.value_or(INT64_MAX));
  }
  LineReader reader(attempts_[reading_].file, offset_, kLongestLine);
  for (bool first = true;; first = false) {
    const int64_t start = reader.offset();
    const std::optional<std::string_view> text = reader.Next();
    if (!text) return true;
    offset_ = start;  // The last line is read again, because a job may add to it.
    if (!first && bytes_left <= 0) return false;
    bytes_left -= reader.offset() - start;

    const checks::StepLine line = checks::ParseStepLine(*text);
    if (!line.step) continue;
    if (*line.step >= end_step) return true;
    last_step_ = std::max(last_step_, *line.step);
    for (const auto& [name, value] : line.values) {
      if (value && (curves_.size() < kMostMetrics || curves_.contains(name))) curves_[name].Add(*line.step, *value);
    }
  }
}

}  // namespace reins::monitor
