#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "controller/monitor/curves.h"

namespace reins::monitor {

// Follows the metrics.jsonl of a job's attempts, reading each line once. An attempt's steps end where a later attempt's
// begin, since a restart has undone the rest. Not thread-safe.
class LiveCurves {
 public:
  static constexpr size_t kMostMetrics = 1000;

  // Reads about `most_bytes` more at most, and returns whether that was all. `folders` are oldest first. Lines that
  // are not metrics are passed over.
  bool Update(const std::vector<std::filesystem::path>& folders, int64_t most_bytes);

  const Curves& curves() const { return curves_; }

 private:
  struct Attempt {
    std::filesystem::path file;
    std::optional<int64_t> first_step;
  };

  // Returns whether what has been read so far still holds.
  bool FindAttempts(const std::vector<std::filesystem::path>& folders);
  bool ReadAttempt(int64_t& bytes_left);

  std::vector<Attempt> attempts_;
  size_t reading_ = 0;  // Which attempt, and where in its file.
  int64_t offset_ = 0;
  int64_t last_step_ = INT64_MIN;
  Curves curves_;
};

}  // namespace reins::monitor
