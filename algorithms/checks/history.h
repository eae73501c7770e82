#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace reins::checks {

inline constexpr const char* kMetricsFile = "metrics.jsonl";

using Series = std::map<int64_t, double>;       // By step.
using History = std::map<std::string, Series>;  // By metric.

// Reads a log folder, one of its exp_NNN, a metrics.jsonl, or NeMo RL's metrics JSON. Where launches logged the same
// metric at the same step, the later one wins. A line that a killed job left half written is passed over. Throws
// InputError.
History ReadHistory(const std::filesystem::path& path);

// The launches that ReadHistory reads in a log folder or an exp_NNN, oldest first. Throws InputError if there are none.
std::vector<std::filesystem::path> LaunchesIn(const std::filesystem::path& folder);

// One line of a metrics.jsonl.
struct StepLine {
  bool is_json = false;
  std::optional<int64_t> step;  // Only of a JSON object with a whole `step`.
  // NaN for null, and nothing for any other value that is not a number.
  std::vector<std::pair<std::string, std::optional<double>>> values;
};

StepLine ParseStepLine(std::string_view text);

}  // namespace reins::checks
