#include "algorithms/checkpoints/checkpoint_writer.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "algorithms/checkpoints/disk_room.h"
#include "base/disk.h"
#include "base/files.h"
#include "data/models/model_export.h"
#include "spec/checkpoint.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

Seconds GuessSaveTime(const PreparedJob& job) {
  constexpr double kSlowBytesPerSecond = 100e6;  // A busy shared file system.
  return Seconds(static_cast<double>(CheckpointBytes(job)) / kSlowBytesPerSecond);
}

}  // namespace

CheckpointWriter::CheckpointWriter(const PreparedJob& job, const CheckpointDir& dir, const JobIdentity& identity,
                                   const DataCursor::Settings& data, const Clock& clock)
    : job_(job), dir_(dir), identity_(identity), data_(data), clock_(clock), guess_(GuessSaveTime(job)) {}

CheckpointWriter::~CheckpointWriter() {
  if (writing_.valid()) writing_.wait();
  if (!waits_.empty()) Discard();
}

void CheckpointWriter::Begin(const Groups& groups, const TrainingInfo& info) {
  Wait();
  info_ = info;
  began_ = clock_.Now();
  try {
    staged_ = dir_.Stage(info.total_steps);
    for (const auto& [name, group] :
         {std::pair(checkpoint::kPolicy, groups.policy), {checkpoint::kValue, groups.value}}) {
      if (group == nullptr) continue;
      fs::create_directory(staged_ / name);
      waits_.push_back(group->BeginSave(staged_ / name, job_.config.checkpointing.save_optimizer));
    }
  } catch (const std::exception& cause) {
    Abandon(cause);
  }
}

void CheckpointWriter::CommitInBackground(std::function<void()> on_commit) {
  writing_ = std::async(std::launch::async, [this, on_commit = std::move(on_commit)] {
    try {
      Complete();
    } catch (const std::exception& cause) {
      Abandon(cause);
    }
    on_commit();
  });
}

void CheckpointWriter::Complete() {
  const JobConfig& config = job_.config;
  WriteTrainingInfo(info_, config, data_, staged_);
  WriteFileDurably(staged_ / checkpoint::kConfig, config.resolved_yaml);
  SaveModelDescription(job_.model, staged_ / kModelDescriptionFolder);
  for (std::function<void()>& wait : waits_) std::exchange(wait, nullptr)();
  waits_.clear();
  if (config.checkpointing.save_consolidated) {
    const fs::path policy = staged_ / checkpoint::kPolicy;
    ExportModel(config, job_.model, policy, policy / checkpoint::kConsolidated);
  }
  SealCheckpoint(staged_, {.step = info_.total_steps, .identity = identity_});
  {
    const std::lock_guard lock(mutex_);
    times_.Add(clock_.Now() - began_);
  }
  dir_.Commit(staged_, {.step = info_.total_steps, .save_time = ExpectedTime()});
}

void CheckpointWriter::Discard() {
  // A worker that is still writing would put back some of what is removed.
  for (const std::function<void()>& wait : std::exchange(waits_, {})) {
    try {
      if (wait) wait();
    } catch (const std::exception&) {
      continue;  // The first failure is the one to tell.
    }
  }
  std::error_code ignored;
  fs::remove_all(staged_, ignored);
}

void CheckpointWriter::Abandon(const std::exception& cause) {
  Discard();
  const auto* unmade = dynamic_cast<const fs::filesystem_error*>(&cause);
  std::string message = absl::StrCat(
      "saving step ", info_.total_steps,
      " failed: ", unmade != nullptr ? WriteError(unmade->path1(), unmade->code().value()).what() : cause.what());
  if (dynamic_cast<const TransientError*>(&cause) != nullptr) throw TransientError(message);
  const int64_t bytes = CheckpointBytes(job_);
  absl::StrAppend(&message, ". A checkpoint takes ", ByteSize(bytes), " in ", dir_.path().string());
  if (const int64_t free = FreeBytes(dir_.path()); free < bytes) {
    absl::StrAppend(&message, ", whose disk has ", ByteSize(free), " free");
  }
  if (const auto earlier = ListCheckpoints(dir_.path()); !earlier.empty()) {
    absl::StrAppend(&message, ". That of step ", earlier.rbegin()->first, " is unharmed");
  }
  throw Error(message);
}

bool CheckpointWriter::Busy() const {
  return writing_.valid() && writing_.wait_for(Seconds(0)) != std::future_status::ready;
}

void CheckpointWriter::ThrowIfFailed() {
  if (!Busy()) Wait();
}

void CheckpointWriter::Wait() {
  if (writing_.valid()) writing_.get();
}

Seconds CheckpointWriter::ExpectedTime() const {
  const std::lock_guard lock(mutex_);
  return times_.Or(guess_);
}

}  // namespace reins
