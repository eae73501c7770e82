#include "algorithms/checkpoints/checkpoint_dir.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <nlohmann/json.hpp>
#include <random>

#include "algorithms/checkpoints/checkpoint_policy.h"
#include "algorithms/checkpoints/training_info.h"
#include "base/files.h"
#include "spec/checkpoint.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kKey = "checkpointing.checkpoint_dir";
constexpr const char* kLockFile = ".lock";
constexpr const char* kStatusFile = "latest_checkpoint_status.json";
constexpr const char* kPrivatePrefix = "tmp_step_";

int OpenLockFile(const fs::path& folder) {
  std::error_code cause;
  fs::create_directories(folder, cause);
  const int descriptor = cause ? -1 : open((folder / kLockFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor >= 0) return descriptor;
  if (!cause) cause.assign(errno, std::generic_category());
  throw ConfigError(
      kKey, absl::StrCat("cannot write in ", folder.string(), ": ", cause.message(), "; choose another folder"));
}

}  // namespace

CheckpointDir::CheckpointDir(const CheckpointingConfig& config, const ProgressSink& progress)
    : config_(config), attempt_(std::random_device()()), lock_(OpenLockFile(config.checkpoint_dir)) {
  absl::Cleanup unlock = [&] { close(lock_); };
  Lock(progress);
  RemoveLeftovers();
  std::move(unlock).Cancel();
}

CheckpointDir::~CheckpointDir() { close(lock_); }

// The file is never removed: a second job could then lock a new one while a third still held the old.
void CheckpointDir::Lock(const ProgressSink& progress) const {
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) {
      throw ConfigError(kKey, absl::StrCat(path().string(), " is in use by another job", ReadFile(path() / kLockFile),
                                           "; wait for it to end, or choose another folder"));
    }
    progress(absl::StrCat("Cannot lock ", path().string(), ": ", std::generic_category().message(errno),
                          ". Make sure that no other job writes there"));
  }
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  // Only for the message above, so a full disk may refuse it.
  if (ftruncate(lock_, 0) == 0) dprintf(lock_, " (process %d on %s)", getpid(), host.data());
}

void CheckpointDir::RemoveLeftovers() const {
  std::error_code ignored;  // A worker that outlived its job may still write into its folder.
  for (const fs::directory_entry& entry : fs::directory_iterator(path(), ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPrivatePrefix) || (name.starts_with(kStatusFile) && name.ends_with(".unfinished"))) {
      fs::remove_all(entry.path(), ignored);
    }
  }
}

fs::path CheckpointDir::FolderOf(int64_t step) const { return path() / absl::StrCat("step_", step); }

fs::path CheckpointDir::PrivateName(int64_t step) const {
  return path() / absl::StrFormat("%s%d.%08x", kPrivatePrefix, step, attempt_);
}

fs::path CheckpointDir::Stage(int64_t step) const {
  fs::path folder = PrivateName(step);
  fs::create_directory(folder);
  return folder;
}

void CheckpointDir::Commit(const fs::path& staged, const LatestStatus& status) const {
  RenameDurably(staged, FolderOf(status.step));
  Prune();
  WriteStatus(status);
}

void CheckpointDir::Prune() const {
  const std::map<int64_t, fs::path> checkpoints = ListCheckpoints(path());
  std::map<int64_t, std::optional<double>> values;
  for (const auto& [step, folder] : checkpoints) {
    try {
      VerifyCheckpoint(folder, ReadManifest(folder), checkpoint::kTrainingInfo);
      const Metrics ranking = ReadTrainingInfo(folder).ranking;
      const auto value = config_.metric ? ranking.find(config_.metric->name) : ranking.end();
      values[step] = value == ranking.end() ? std::nullopt : std::optional(value->second);
    } catch (const InputError&) {
      continue;  // Damaged, or another program's.
    }
  }
  const std::set<int64_t> kept = StepsToKeep(config_, values);
  for (const auto& [step, value] : values) {
    if (kept.contains(step)) continue;
    RenameDurably(checkpoints.at(step), PrivateName(step));
    std::error_code ignored;  // NFS keeps a file that a reader has open. The next launch tries again.
    fs::remove_all(PrivateName(step), ignored);
  }
}

fs::path CheckpointDir::SetAside(const fs::path& checkpoint) {
  fs::path name = checkpoint.string() + ".damaged";
  for (int number = 2; fs::exists(fs::symlink_status(name)); ++number) {
    name = absl::StrCat(checkpoint.string(), ".damaged.", number);
  }
  RenameDurably(checkpoint, name);
  return name;
}

LatestStatus CheckpointDir::ReadStatus(int64_t step) const {
  try {
    const Json status = ReadJson(path() / kStatusFile);
    if (status.at("last_checkpoint_step") != step) return {.step = step};
    return {step, Seconds(status.at("save_seconds").get<double>()), status.at("exhausted_epochs"),
            status.at("model_folder").get<std::string>()};
  } catch (const std::exception&) {
    return {.step = step};
  }
}

void CheckpointDir::WriteStatus(const LatestStatus& status) const {
  WriteJson(path() / kStatusFile, {{"last_checkpoint_step", status.step},
                                   {"last_successful_ckpt_save_completion", std::time(nullptr)},
                                   {"save_seconds", status.save_time.count()},
                                   {"exhausted_epochs", status.exhausted_epochs},
                                   {"model_folder", status.model_folder.string()}});
}

}  // namespace reins
