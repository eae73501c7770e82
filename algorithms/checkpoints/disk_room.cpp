#include "algorithms/checkpoints/disk_room.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "base/disk.h"
#include "spec/adapters.h"
#include "spec/checkpoint.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCheckpointKey = "checkpointing.checkpoint_dir";
constexpr const char* kLogKey = "logger.log_dir";
constexpr int64_t kFloatBytes = 4;

fs::path NearestThatExists(const fs::path& folder) {
  fs::path path = fs::absolute(folder);
  for (std::error_code ignored; !fs::exists(path, ignored) && path.has_relative_path();) path = path.parent_path();
  return path;
}

dev_t DiskOf(const fs::path& folder) {
  struct stat status{};
  stat(NearestThatExists(folder).c_str(), &status);
  return status.st_dev;
}

void RequireWritable(const char* key, const fs::path& folder) {
  if (access((NearestThatExists(folder) / ".").c_str(), W_OK) == 0) return;
  const std::string cause = std::generic_category().message(errno);
  throw ConfigError(key, absl::StrCat("cannot write in ", folder.string(), ": ", cause, "; choose another folder"));
}

int64_t TokenizerBytes(const Model& model) {
  std::error_code absent;
  const uintmax_t bytes = fs::file_size(model.tokenizer_folder / "tokenizer.json", absent);
  return absent ? 0 : static_cast<int64_t>(bytes);
}

// It stops at an exbibyte, so that a run without end still has a size to add to.
int64_t Times(int64_t count, int64_t bytes) { return std::min(count, (int64_t{1} << 60) / bytes) * bytes; }

std::string WaysToSaveLess(const CheckpointingConfig& config, int64_t checkpoints) {
  return absl::StrCat("Make room, or choose another folder",
                      checkpoints > 2 && config.keep_top_k != 0 ? "; or lower checkpointing.keep_top_k" : "",
                      config.save_optimizer ? "; or set checkpointing.save_optimizer=false, for a third of the size, "
                                              "after which a resume starts Adam afresh"
                                            : "");
}

}  // namespace

int64_t ExportBytes(const PreparedJob& job) {
  const Precision precision = job.config.policy.precision;
  const bool float32 = precision == Precision::kFloat32 ||
                       (precision == Precision::kAuto && job.config.cluster.device == DeviceChoice::kCpu);
  return (ParameterTable(job.model.shape).elements * (float32 ? kFloatBytes : 2)) + TokenizerBytes(job.model);
}

int64_t CheckpointBytes(const PreparedJob& job) {
  const JobConfig& config = job.config;
  int64_t elements = TrainedLayout(job.model.shape, config.policy.training).elements;
  if (config.value && job.model.value) {
    elements += TrainedLayout(job.model.value->shape, config.value->training).elements;
  }
  if (config.checkpointing.save_optimizer) elements *= 3;
  return (elements * kFloatBytes) + TokenizerBytes(job.model) +
         (config.checkpointing.save_consolidated ? ExportBytes(job) : 0);
}

CheckpointCounts CountCheckpoints(const CheckpointingConfig& config, int64_t saved, int64_t step, int64_t last_step) {
  last_step = std::min(last_step, step + (int64_t{1} << 40));  // So that no sum overflows.
  // Of the steps before the last, which is saved in any case.
  const auto multiples = [&](int64_t period) { return ((last_step - 1) / period) - (step / period); };
  const int64_t periodic = multiples(config.save_period);
  int64_t all = saved + periodic + 1;
  if (const std::optional<int64_t> period = config.ft_save_period) {
    const int64_t factor = *period / std::gcd(*period, config.save_period);
    all += multiples(*period) - (factor <= last_step / config.save_period ? multiples(factor * config.save_period) : 0);
  }
  if (!config.keep_top_k && !config.ft_keep_latest_k) return {all, all};

  const int64_t best = std::min(config.keep_top_k.value_or(INT64_MAX), saved + periodic + 1);
  const int64_t newest = std::clamp<int64_t>(config.ft_keep_latest_k.value_or(1), 1, all);
  // Unranked, the best are the newest periodic ones. An earlier launch may have stopped off the period.
  const bool apart = config.metric || config.ft_save_period || (saved > 0 && newest > 1);
  const int64_t kept = apart ? best + newest : std::max(best, newest);
  const bool ends_off_period = last_step % config.save_period != 0;
  return {.most = std::min(all, std::max(saved, kept) + 1),
          .in_the_end = std::min({all, best + newest, kept + (ends_off_period ? 1 : 0)})};
}

void RequireWritableFolders(const JobConfig& config) {
  RequireWritable(kLogKey, config.logger.log_dir);
  if (config.checkpointing.enabled) RequireWritable(kCheckpointKey, config.checkpointing.checkpoint_dir);
}

void RequireRoomToSave(const PreparedJob& job, const ProgressSink& progress) {
  const CheckpointingConfig& config = job.config.checkpointing;
  if (!config.enabled) return;
  const fs::path& log_dir = job.config.logger.log_dir;
  const std::map<int64_t, fs::path> checkpoints = ListCheckpoints(config.checkpoint_dir);
  const int64_t saved = std::ssize(checkpoints);
  const int64_t step = checkpoints.empty() ? 0 : checkpoints.rbegin()->first;
  const auto [most, in_the_end] = CountCheckpoints(config, saved, step, std::max(job.steps, step + 1));
  const int64_t each = CheckpointBytes(job);
  const int64_t model = ExportBytes(job);

  const bool one_disk = DiskOf(log_dir) == DiskOf(config.checkpoint_dir);
  if (const int64_t free = FreeBytes(log_dir); !one_disk && free < model) {
    throw ConfigError(
        kLogKey, absl::StrCat("the trained model will take ", ByteSize(model), " in ", log_dir.string(),
                              ", whose disk has ", ByteSize(free), " free. Make room, or choose ", "another folder"));
  }
  const int64_t beside = one_disk ? model : 0;
  const int64_t at_the_peak = Times(most - saved, each);
  const int64_t at_the_end = Times(in_the_end - saved, each) + beside;
  const int64_t free = FreeBytes(config.checkpoint_dir);
  if (std::max(at_the_peak, at_the_end) <= free) return;

  std::vector<std::string> uses;
  if (const int64_t count = (at_the_end > at_the_peak ? in_the_end : most) - saved; count > 0) {
    uses.push_back(absl::StrCat(count, saved > 0 ? " more" : "", count == 1 ? " checkpoint" : " checkpoints", " of ",
                                ByteSize(each)));
  }
  if (at_the_end > at_the_peak) uses.emplace_back("the trained model");
  const std::string problem =
      absl::StrCat("this run needs ", ByteSize(std::max(at_the_peak, at_the_end)), " for ",
                   absl::StrJoin(uses, " and "), ", but the disk of ", config.checkpoint_dir.string(), " has ",
                   ByteSize(free), " free. ", WaysToSaveLess(config, most));
  if (config.keep_top_k || each + beside > free) throw ConfigError(kCheckpointKey, problem);
  progress("warning: " + problem);
}

}  // namespace reins
