#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace reins::checks {

using Series = std::map<int64_t, double>;       // By step.
using History = std::map<std::string, Series>;  // By metric.

// Reads a log folder, one of its exp_NNN, a metrics.jsonl, or NeMo RL's metrics JSON. Where launches logged the same
// metric at the same step, the later one wins. A line that a killed job left half written is passed over. Throws
// InputError.
History ReadHistory(const std::filesystem::path& path);

}  // namespace reins::checks
