#include "cli/terminal.h"

#include <absl/strings/str_format.h>
#include <absl/time/time.h>
#include <utf8proc.h>

#include <algorithm>

#include "base/clock.h"
#include "data/text/unicode.h"

namespace reins {
namespace {

size_t Width(char32_t code) { return utf8proc_charwidth(static_cast<int32_t>(code)); }

size_t Width(std::string_view printable) {
  size_t width = 0;
  while (!printable.empty()) width += Width(PopFront(printable));
  return width;
}

}  // namespace

std::string Shortened(std::string_view text, size_t columns) {
  constexpr std::string_view kCut = "...";
  std::string printable = Printable(text);
  size_t width = Width(printable);
  if (width <= columns) return printable;
  std::string_view kept = printable;
  while (!kept.empty() && width + kCut.size() > columns) width -= Width(PopBack(kept));
  return std::string(kept).append(kCut);
}

std::string FormatTable(std::vector<std::vector<std::string>> rows) {
  constexpr size_t kGap = 2;
  constexpr size_t kWidestColumn = 100;  // A longer cell pushes only its own row.
  std::vector<size_t> widths;
  for (std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = Printable(row[column]);
      if (const size_t width = Width(row[column]); width <= kWidestColumn)
        widths[column] = std::max(widths[column], width);
    }
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      table.append(row[column]).append(widths[column] - std::min(widths[column], Width(row[column])) + kGap, ' ');
    }
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

std::string LocalTime(double time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::UnixEpoch() + absl::Seconds(time), absl::LocalTimeZone());
}

std::string Ago(double time) {
  constexpr int64_t kMinute = 60;
  constexpr int64_t kHour = 60 * kMinute;
  constexpr int64_t kDay = 24 * kHour;
  // The controller's clock may be ahead of this one.
  const auto seconds = static_cast<int64_t>(std::max(WallClock().Now().count() - time, 0.0));
  if (seconds < 2 * kMinute) return absl::StrFormat("%d s ago", seconds);
  if (seconds < 2 * kHour) return absl::StrFormat("%d min ago", seconds / kMinute);
  if (seconds < 2 * kDay) return absl::StrFormat("%d h ago", seconds / kHour);
  return absl::StrFormat("%d days ago", seconds / kDay);
}

}  // namespace reins
