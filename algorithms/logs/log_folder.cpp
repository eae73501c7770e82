#include "algorithms/logs/log_folder.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "algorithms/logs/sample_log.h"
#include "base/disk.h"
#include "base/files.h"
#include "base/secrets.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "exp_";
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kStatusFile = "status.json";

Json Status(const char* status) { return {{"status", status}, {"version", REINS_VERSION}}; }

// A full disk has no room for a new file, but the old one's block can be written over.
void ReplaceStatus(const fs::path& folder, const Json& status) {
  const fs::path path = folder / kStatusFile;
  try {
    WriteJson(path, status);
  } catch (const WriteError&) {
    std::error_code absent;
    const size_t size = fs::file_size(path, absent);
    std::string text = status.dump(2, ' ', false, Json::error_handler_t::replace);
    if (absent) throw;
    text.resize(std::max(text.size(), size), '\n');
    if (!(std::ofstream(path, std::ios::in) << text << std::flush)) throw;
  }
}

void WriteFailure(const fs::path& folder, std::optional<int64_t> steps, const std::string& error) {
  Json status = Status("failed");
  if (steps) status["steps"] = *steps;
  status["error"] = SecretMask(OwnVariables()).Apply(error);
  ReplaceStatus(folder, status);
}

void MarkReplaced(const fs::path& parent, const AttemptId& successor) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    try {
      const Json status = ReadJson(entry.path() / kStatusFile);
      if (status.at("job") == successor.job && status.at("attempt") < successor.number) {
        WriteFailure(entry.path(), std::nullopt, absl::StrCat("attempt ", successor.number, " has taken its place"));
      }
    } catch (const std::exception&) {
      continue;  // It has ended, or is no log folder.
    }
  }
}

fs::path MakeNumberedFolder(const fs::path& parent) {
  std::error_code cause;
  fs::create_directories(parent, cause);
  int64_t highest = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, cause)) {
    const std::string name = entry.path().filename();
    int32_t number = 0;
    if (name.starts_with(kPrefix) && absl::SimpleAtoi(name.substr(kPrefix.size()), &number)) {
      highest = std::max<int64_t>(highest, number);
    }
  }
  // Of several launches that try one name, mkdir succeeds for exactly one.
  for (int64_t number = highest + 1;; ++number) {
    fs::path folder = parent / absl::StrFormat("%s%03d", kPrefix, number);
    if (mkdir(folder.c_str(), 0777) == 0) return folder;
    if (const int error = errno; error != EEXIST) {
      throw ConfigError("logger.log_dir", WriteError(folder, error, "choose another folder").what());
    }
  }
}

}  // namespace

LogFolder::LogFolder(const JobConfig& config, const AttemptId& attempt)
    : path_(MakeNumberedFolder(config.logger.log_dir)),
      most_sample_bytes_(static_cast<size_t>(std::min(config.logger.max_sample_log_mib * 0x1p20, 0x1p62))),
      metrics_(path_ / kMetricsFile) {
  WriteFileDurably(path_ / "config.yaml", config.resolved_yaml);
  Json status = Status("running");
  status["job"] = attempt.job;
  status["attempt"] = attempt.number;
  WriteJson(path_ / kStatusFile, status);
  if (attempt.number > 1) MarkReplaced(config.logger.log_dir, attempt);
  if (config.logger.tensorboard_enabled) tensorboard_.emplace(path_ / "tensorboard");
}

void LogFolder::SetEnded(int64_t steps, Outcome outcome) const {
  constexpr std::array kNames{"finished", "stopped", "deadline"};
  Json status = Status(kNames.at(static_cast<size_t>(outcome)));
  status["steps"] = steps;
  ReplaceStatus(path_, status);
}

void LogFolder::SetFailed(int64_t steps, const std::string& error) const { WriteFailure(path_, steps, error); }

void LogFolder::AddMetrics(int64_t step, const Metrics& metrics) {
  if (std::exchange(last_step_, step) == step) {
    metrics_.seekp(last_line_start_);  // The line only grows, so it covers what was there.
  } else {
    last_line_.clear();
    last_line_start_ = metrics_.tellp();
  }
  last_line_.insert(metrics.begin(), metrics.end());
  Json line{{"step", step}};
  for (const auto& [name, value] : last_line_) line[name] = value;
  if (!(metrics_ << line.dump() + "\n" << std::flush)) throw WriteError(path_ / kMetricsFile, errno);
  if (tensorboard_) tensorboard_->Add(step, metrics);
}

void LogFolder::AddSamples(const std::string& kind, int64_t step, std::shared_ptr<const Rollout> rollout) {
  if (rollout == nullptr || most_sample_bytes_ == 0) return;
  std::future<void>& writing = writing_[kind];
  if (writing.valid()) writing.get();
  writing = std::async(std::launch::async,
                       [rollout = std::move(rollout), file = path_ / absl::StrCat(kind, "_data_step", step, ".jsonl"),
                        most = most_sample_bytes_]() mutable {
                         WriteSampleLog(*rollout, file, most);
                         rollout.reset();  // Or the future would hold it through all of the next step.
                       });
}

void LogFolder::WaitForSamples() {
  for (auto& [kind, writing] : writing_) {
    if (writing.valid()) writing.get();
  }
}

void MarkAbandoned(const fs::path& folder, int64_t steps, const std::string& error) {
  const Json status = ReadJson(folder / kStatusFile);
  if (status.contains("status") && status["status"] == "running") WriteFailure(folder, steps, error);
}

}  // namespace reins
