#include "data/hub/download_bar.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace reins {
namespace {

constexpr double kMegabyte = 1e6;
constexpr int64_t kSmallestShown = 4'000'000;
constexpr size_t kWidth = 20;

}  // namespace

DownloadBar::DownloadBar(std::string label, int64_t done, int64_t total)
    : label_(std::move(label)), resumed_at_(done), total_(total), terminal_(isatty(STDERR_FILENO) != 0) {}

DownloadBar::~DownloadBar() {
  if (terminal_ && shown_ >= 0) absl::FPrintF(stderr, "\n");
}

void DownloadBar::Show(int64_t done) {
  if (total_ < kSmallestShown) return;
  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total_));
  const auto mark = static_cast<int64_t>(share * (terminal_ ? 1000 : 10));
  if (mark == shown_) return;
  shown_ = mark;

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  const double rate = static_cast<double>(std::max<int64_t>(0, done - resumed_at_)) / std::max(elapsed.count(), 0.1);
  std::string bar(static_cast<size_t>(share * kWidth), '#');
  bar.resize(kWidth, '-');
  absl::FPrintF(stderr, "%s%s [%s] %3d%% of %.0f MB, %.0f MB/s%s", terminal_ ? "\r" : "", label_, bar,
                static_cast<int>(share * 100), static_cast<double>(total_) / kMegabyte, rate / kMegabyte,
                terminal_ ? "\x1b[K" : "\n");
}

}  // namespace reins
