#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace reins {

// Shows one file's download on standard error: a bar on a terminal, else a line for each tenth. Small files show
// nothing.
class DownloadBar {
 public:
  // `done` bytes were already there.
  DownloadBar(std::string label, int64_t done, int64_t total);
  ~DownloadBar();
  DownloadBar(const DownloadBar&) = delete;
  DownloadBar& operator=(const DownloadBar&) = delete;

  void Show(int64_t done);

 private:
  std::string label_;
  int64_t resumed_at_;
  int64_t total_;
  bool terminal_;
  int64_t shown_ = -1;  // In thousandths on a terminal, else in tenths.
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace reins
