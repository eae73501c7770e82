#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "controller/monitor/curves.h"

namespace reins::monitor {

struct ComparedRun {
  std::string name;
  Curves curves;
  // The newest launch's config, as text under dotted keys. Nothing for a run that was given as a file of metrics.
  std::optional<std::map<std::string, std::string>> settings;
};

// `path` is any that checks::ReadHistory reads. Throws InputError.
ComparedRun ReadRun(const std::filesystem::path& path);

struct Difference {
  std::string key;
  std::vector<std::optional<std::string>> values;  // Of each run that has settings; nothing where it lacks the key.
};

// In order of key.
std::vector<Difference> Differences(const std::vector<ComparedRun>& runs);

// One HTML file that needs nothing else, and fetches nothing.
std::string ComparisonPage(const std::vector<ComparedRun>& runs);

// What every such file starts with.
inline constexpr std::string_view kComparisonStart = "<!doctype html>\n<!-- Written by reins compare -->\n";

}  // namespace reins::monitor
