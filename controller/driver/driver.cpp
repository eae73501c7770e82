#include "controller/driver/driver.h"

#include <absl/strings/str_cat.h>
#include <malloc.h>
#include <poll.h>
#include <unistd.h>

#include <climits>
#include <thread>

#include "algorithms/checkpoints/disk_room.h"
#include "algorithms/job.h"
#include "algorithms/timings.h"
#include "base/error.h"
#include "base/logging.h"
#include "base/pulse.h"
#include "controller/driver/remote_groups.h"
#include "proto/heartbeat.h"
#include "proto/lifeline.h"
#include "proto/rpc.h"

namespace reins {
namespace {

using Result = proto::DriverState::Result;

static_assert(Result::FINISHED == static_cast<int>(Outcome::kFinished) &&
              Result::STOPPED == static_cast<int>(Outcome::kStopped) &&
              Result::DEADLINE == static_cast<int>(Outcome::kDeadline));

// How soon a signal is seen.
constexpr Seconds kLookInterval{0.05};

Result MakeResult(Result::Kind kind, const std::string& message = "") {
  Result result;
  result.set_kind(kind);
  result.set_message(message.substr(0, kMaxErrorBytes));
  return result;
}

// There are three threads for each worker. With glibc's eight arenas for each core, memory that one of them has freed
// is of no use to the others, and a job with 64 workers grows by 300 MB a step.
void ShareArenas() { mallopt(M_ARENA_MAX, 4); }

// By default each step would map its columns afresh, and faulting their pages in costs more than filling them.
void KeepMemoryBetweenSteps() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
}

// The main thread runs the job, and a second one keeps watch: it talks to the agent, and can end the process however
// stuck the first is.
class Driver {
 public:
  explicit Driver(proto::ProcessLaunch launch)
      : launch_(std::move(launch)), timeout_(launch_.heartbeat_timeout_seconds()), awake_(timeout_) {
    const proto::AttemptLaunch& attempt = launch_.attempt();
    if (attempt.has_save_in_seconds()) save_by_ = clock_.Now() + Seconds(attempt.save_in_seconds());
  }

  [[noreturn]] void Run() {
    try {
      const auto& overrides = launch_.attempt().overrides();
      const JobConfig config =
          ParseJobConfig(launch_.attempt().submission().resolved_config(), {overrides.begin(), overrides.end()});
      roster_ =
          std::make_unique<Roster>(Roster::Options{.access = AccessOf(launch_.attempt().keys()),
                                                   .trainers = static_cast<int32_t>(config.cluster.Trainers()),
                                                   .heartbeat_timeout = timeout_,
                                                   .stall_timeout = Seconds(config.cluster.stall_timeout_seconds)},
                                   awake_.Now());
      trains_ = config.Trains();
      std::thread(&Driver::KeepWatch, this).detach();
      const JobResult result = Drive(config);
      Change([&](proto::DriverState& state) { state.mutable_progress()->set_model_folder(result.model_folder); });
      roster_->Dismiss();
      Exit(MakeResult(static_cast<Result::Kind>(result.outcome)));
    } catch (const InputError& error) {
      Fail(Result::BAD_INPUT, error);
    } catch (const TransientError& error) {
      Fail(Result::TRANSIENT, error);
    } catch (const std::exception& error) {
      Fail(Result::FAILED, error);
    }
  }

 private:
  JobResult Drive(const JobConfig& config) {
    PreparedJob job = PrepareJob(config, LogInfo);
    RequireWritableFolders(config);
    // A download may take an hour, so what would refuse the job after it is asked before it too. An earlier launch may
    // have left an unfinished save, though, whose room is free only once the loop holds the folder.
    if (!WeightsAreHere(job.model)) {
      RequireDevicesThatFit(*roster_, config, job.model);
      if (!exists(config.checkpointing.checkpoint_dir)) RequireRoomToSave(job, [](const std::string&) {});
    }
    FetchWeights(job.model, &ended_);
    std::optional<RemoteGroups> groups;
    const auto load_groups = [&] {
      RequireDevicesThatFit(*roster_, config, job.model);  // First, since more disk would not cure that.
      RequireRoomToSave(job, LogInfo);
      const RemoteGroups& loaded = groups.emplace(*roster_, config, job.model, [this] {
        Change(
            [](proto::DriverState& state) { state.mutable_progress()->set_first_token_at(WallClock().Now().count()); });
      });
      KeepMemoryBetweenSteps();
      Change([&](proto::DriverState& state) { state.mutable_progress()->set_device(loaded.device()); });
      const int64_t workers = config.cluster.Trainers();
      LogInfo(absl::StrCat(trains_ ? "Training on " : "Evaluating on ",
                           workers > 1 ? absl::StrCat(workers, " workers, each with ") : "", loaded.device(), ": ",
                           loaded.memory_plan()));
      return loaded.View();
    };
    return RunJob(job, {.clock = clock_,
                        .save_by = save_by_,
                        .stop = stop_,
                        .progress = LogInfo,
                        .load_groups = load_groups,
                        .attempt = {launch_.attempt().job_uid(), launch_.attempt().number()},
                        .observer = std::bind_front(&Driver::Observe, this),
                        .abort = &ended_});
  }

  void Observe(const Standing& standing) {
    stage_ = standing.stage;
    Change([&](proto::DriverState& state) {
      validating_since_ = standing.validating ? std::optional(validating_since_.value_or(awake_.Now())) : std::nullopt;
      proto::Progress& progress = *state.mutable_progress();
      progress.set_log_folder(standing.log_folder);
      progress.set_step(standing.step);
      progress.set_last_step(standing.last_step);
      progress.set_checkpoint_step(standing.checkpoint_step);
      for (const auto& [name, value] : standing.metrics) (*progress.mutable_metrics())[name] = value;
    });
  }

  void Change(const std::function<void(proto::DriverState&)>& change) {
    const std::lock_guard lock(mutex_);
    change(state_);
    roster_->Report(state_);
    // A socket counts as writable until it is a quarter full, so a frozen agent still leaves room for the result.
    pollfd lifeline{.fd = kLifelineDescriptor, .events = POLLOUT};
    if (poll(&lifeline, 1, 0) > 0) SendPacket(kLifelineDescriptor, state_);
  }

  [[noreturn]] void KeepWatch() {
    for (Seconds heard = awake_.Now(); !ended_;) {
      if (!AwaitAgent(kLookInterval)) Orphan("the reins process that started it has died");
      for (proto::DriverOrders orders; ReceivePacket(kLifelineDescriptor, orders); heard = awake_.Now()) Obey(orders);
      if (awake_.Now() - heard > timeout_) Orphan(absl::StrCat("no heartbeat came for ", timeout_.count(), " s"));

      if (StopSignalIsPending() || roster_->AskedToStop()) Stop();
      // The step cannot end, and whoever stops a job does not expect it to wait for new workers.
      if (stop_ && roster_->Starved() > timeout_) {
        End(MakeResult(Result::STOPPED, "the job was stopped while it had no generator"));
      }
      if (const std::optional<proto::Fault> fault = roster_->Look(awake_.Now(), pulses)) {
        Change([&](proto::DriverState& state) { *state.mutable_fault() = *fault; });
      }
    }
    std::this_thread::sleep_for(kAbortGrace);
    Exit(ending_);
  }

  void Obey(const proto::DriverOrders& orders) {
    roster_->Obey(orders);
    // Not both, or a loop that is between two steps would stop as if it had only been asked to.
    if (!orders.abort().empty()) {
      End(MakeResult(Result::TRANSIENT, orders.abort()));
    } else if (orders.stop()) {
      Stop();
    }
    Change(std::bind_front(&Driver::TimeValidation, this));  // Also the answer to the heartbeat.
  }

  // A validation that outlasts the one before shows its time so far, so that monitors do not take it for a stall.
  // That time ends at its latest progress, or they would never notice one that does stall.
  void TimeValidation(proto::DriverState& state) {
    if (!validating_since_) return;
    double& seconds = (*state.mutable_progress()->mutable_metrics())[kValidationSeconds];
    seconds = std::max(seconds, (roster_->MovedAt() - *validating_since_).count());
  }

  void Orphan(const std::string& cause) {
    if (ended_) return;
    const std::string message = absl::StrCat("the job's driver (pid ", getpid(), ") has lost its controller: ", cause);
    SayLastWords(message);
    End(MakeResult(Result::TRANSIENT, message));
  }

  void Stop() {
    if (stop_.exchange(true) || ended_) return;
    const LaunchStage stage = stage_;
    if (stage == LaunchStage::kStarting) {
      End(MakeResult(Result::STOPPED, trains_ ? "the job was stopped before it began to train"
                                              : "the evaluation was stopped before it had a score"));
    } else {
      LogInfo(stage == LaunchStage::kStepping ? "Stopping after this step" : "Stopping once its files are written");
    }
  }

  // Makes the main thread unwind, which records the failure and removes an unfinished save.
  void End(const Result& ending) {
    if (ended_) return;
    ending_ = ending;
    ended_ = true;
    roster_->End(ending.message());
  }

  // Once the attempt has been ended, whatever the main thread throws only follows from that.
  [[noreturn]] void Fail(Result::Kind kind, const std::exception& error) {
    Exit(ended_ ? ending_ : MakeResult(kind, error.what()));
  }

  [[noreturn]] void Exit(const Result& result) {
    mutex_.lock();  // For good: only one thread exits.
    *state_.mutable_result() = result;
    SendPacket(kLifelineDescriptor, state_);
    std::_Exit(EXIT_SUCCESS);
  }

  const proto::ProcessLaunch launch_;
  const Seconds timeout_;
  const SteadyClock clock_;
  const AwakeClock awake_;
  std::optional<Seconds> save_by_;
  // These two are set before the watch begins.
  std::unique_ptr<Roster> roster_;
  bool trains_ = true;

  std::atomic<LaunchStage> stage_ = LaunchStage::kStarting;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> ended_ = false;
  Result ending_;  // Written once, before `ended_`.

  std::mutex mutex_;
  proto::DriverState state_;
  std::optional<Seconds> validating_since_;
};

}  // namespace

void RunDriver() {
  ShareArenas();
  Driver(AcceptLaunch("reins driver")).Run();
}

}  // namespace reins
