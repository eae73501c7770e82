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
#include <sstream>
#include <utility>

#include "algorithms/checkpoints/checkpoint_policy.h"
#include "algorithms/checkpoints/training_info.h"
#include "base/disk.h"
#include "base/files.h"
#include "spec/checkpoint.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kKey = "checkpointing.checkpoint_dir";
constexpr const char* kLockFile = ".lock";
constexpr const char* kStatusFile = "latest_checkpoint_status.json";
constexpr const char* kStagePrefix = "tmp_step_";
constexpr const char* kGatePrefix = "tmp_gate_";

[[noreturn]] void RefuseFolder(const fs::path& folder, const std::error_code& cause) {
  throw ConfigError(kKey, WriteError(folder, cause.value(), "choose another folder").what());
}

int OpenLockFile(const fs::path& folder) {
  const int descriptor = open((folder / kLockFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) RefuseFolder(folder, {errno, std::generic_category()});
  return descriptor;
}

// What the lock file says of whoever held it last.
struct Holder {
  explicit Holder(const fs::path& file) {
    std::istringstream text(ReadFile(file));
    std::getline(text, description);
    text >> attempt.job >> attempt.number;
  }

  std::string description;
  AttemptId attempt;
};

}  // namespace

// The gate comes before the lock, so that whoever takes the lock next finds it.
CheckpointDir::CheckpointDir(const CheckpointingConfig& config, const AttemptId& attempt, const ProgressSink& progress)
    : config_(config),
      suffix_(absl::StrFormat("%08x", std::random_device()())),
      gate_(path() / (kGatePrefix + suffix_)) {
  std::error_code cause;
  if (!fs::create_directories(gate_, cause)) RefuseFolder(path(), cause);
  absl::Cleanup release = [&] { Release(); };
  Lock(attempt, progress);
  RemoveAll(kGatePrefix);
  RemoveAll(kStagePrefix);
  std::move(release).Cancel();
}

CheckpointDir::~CheckpointDir() {
  RemoveAll(kStagePrefix);  // A replaced worker may have woken, and written again.
  Release();
}

void CheckpointDir::Release() {
  std::error_code ignored;
  fs::remove_all(gate_, ignored);
  close(lock_);
}

// Only a takeover removes the file. Otherwise a second job could lock a new one while a third still held the old.
void CheckpointDir::Lock(const AttemptId& attempt, const ProgressSink& progress) {
  lock_ = OpenLockFile(path());
  const Holder holder(path() / kLockFile);
  const bool same_job = !attempt.job.empty() && holder.attempt.job == attempt.job;
  if (same_job && holder.attempt.number > attempt.number) throw Error("a later attempt at this job has taken over");

  const auto try_lock = [&] { return flock(lock_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno; };
  int error = try_lock();
  if (error == EWOULDBLOCK && same_job) {  // Frozen or cut off, with the lock in its hand.
    Remove(path() / kLockFile);
    close(std::exchange(lock_, OpenLockFile(path())));
    error = try_lock();
  }
  if (error == EWOULDBLOCK) {
    throw ConfigError(kKey, absl::StrCat(path().string(), " is in use by another job", holder.description,
                                         "; wait for it to end, or choose another folder"));
  }
  if (error != 0) {
    progress(absl::StrCat("Cannot lock ", path().string(), ": ", std::generic_category().message(error),
                          ". Make sure that no other job writes there"));
  }
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  // A full disk may refuse this, and a finished run should still be found finished.
  if (ftruncate(lock_, 0) != 0) return;
  dprintf(lock_, " (process %d on %s)\n%s\n", getpid(), host.data(),
          absl::StrCat(attempt.job, " ", attempt.number).c_str());
  fsync(lock_);
}

void CheckpointDir::RemoveAll(std::string_view prefix) const {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(path(), ignored)) {
    if (entry.path().filename().string().starts_with(prefix) && entry.path() != gate_) Remove(entry.path());
  }
}

// What will not go, such as a file that a reader on NFS has open, is left to the next launch.
void CheckpointDir::Remove(const fs::path& entry) const {
  const fs::path doomed = gate_ / ("old_" + entry.filename().string());
  std::error_code ignored;
  fs::rename(entry, doomed, ignored);
  fs::remove_all(doomed, ignored);
}

void CheckpointDir::RequireGate() const {
  if (!fs::exists(gate_)) throw Error("another launch has taken over " + path().string());
}

void CheckpointDir::MoveOutOfGate(const fs::path& from, const fs::path& to) const {
  RequireGate();  // Only for the message: the rename is the fence.
  RenameDurably(gate_ / from, to);
}

fs::path CheckpointDir::FolderOf(int64_t step) const { return path() / absl::StrCat("step_", step); }

// Outside the gate, because a writer that makes its parent folders would bring a removed gate back.
fs::path CheckpointDir::Stage(int64_t step) const {
  RequireGate();
  fs::path folder = path() / absl::StrCat(kStagePrefix, step, ".", suffix_);
  fs::create_directory(folder);
  return folder;
}

void CheckpointDir::Commit(const fs::path& staged, const LatestStatus& status) const {
  RequireGate();
  RenameDurably(staged, gate_ / staged.filename());
  MoveOutOfGate(staged.filename(), FolderOf(status.step));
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
    if (!kept.contains(step)) Remove(checkpoints.at(step));
  }
}

fs::path CheckpointDir::SetAside(const fs::path& checkpoint) const {
  fs::path name = checkpoint.string() + ".damaged";
  for (int number = 2; fs::exists(fs::symlink_status(name)); ++number) {
    name = absl::StrCat(checkpoint.string(), ".damaged.", number);
  }
  MoveOutOfGate(".." / checkpoint.filename(), name);  // Never into the gate, where a kill would lose it.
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
  RequireGate();
  try {
    WriteJson(gate_ / kStatusFile, {{"last_checkpoint_step", status.step},
                                    {"last_successful_ckpt_save_completion", std::time(nullptr)},
                                    {"save_seconds", status.save_time.count()},
                                    {"exhausted_epochs", status.exhausted_epochs},
                                    {"model_folder", status.model_folder.string()}});
    MoveOutOfGate(kStatusFile, path() / kStatusFile);
  } catch (const WriteError&) {
    return;  // A checkpoint or a model that just fitted the disk is no failure.
  }
}

}  // namespace reins
