#include "cli/run_here.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <csignal>
#include <optional>
#include <span>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/logging.h"
#include "controller/private_cluster.h"

namespace reins {
namespace {

constexpr const char* kHeartbeatOption = "--heartbeat-timeout";
constexpr Seconds kDefaultHeartbeatTimeout{30};
// `timeout` and `make` pass on a signal that the process group has already had, and that is one request, not two.
constexpr Seconds kSignalEcho{0.1};
// Enough for a cancelled job to record its end. One that is stuck, on a dead file system say, is not waited for.
constexpr Seconds kCancelGrace{3};

const Seconds kLaunch = SteadyClock().Now();

Seconds HeartbeatTimeout(const Arguments& arguments) {
  if (!arguments.Has(kHeartbeatOption)) return kDefaultHeartbeatTimeout;
  const std::string& text = arguments.Value(kHeartbeatOption);
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !(seconds >= 1 && seconds <= 86400)) {
    throw InputError(absl::StrCat(kHeartbeatOption, " is ", text, "; give a number of seconds from 1 to 86400"));
  }
  return Seconds(seconds);
}

void MentionKeysWithoutEffect(std::span<const std::string> keys) {
  constexpr size_t kNamed = 4;
  if (keys.empty()) return;
  std::string line = "Keys without effect: " + absl::StrJoin(keys.first(std::min(kNamed, keys.size())), ", ");
  if (keys.size() > kNamed) absl::StrAppend(&line, " and ", keys.size() - kNamed, " more, which `reins check` lists");
  LogInfo(line);
}

// Threads started later inherit the block, so these signals wait for RelaySignals.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // Unless under nohup.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void RelaySignals(const std::stop_token& job_ended, const sigset_t& signals, const JobClient& client, uint64_t job) {
  constexpr timespec kPoll{.tv_nsec = 20'000'000};
  const SteadyClock clock;
  std::optional<Seconds> stopped;
  std::optional<Seconds> cancelled;
  while (!job_ended.stop_requested()) {
    if (cancelled && clock.Now() - *cancelled > kCancelGrace) {
      LogError("ended at once, without waiting for the job");
      std::_Exit(kExitFailure);
    }
    if (sigtimedwait(&signals, nullptr, &kPoll) < 0) continue;
    if (!stopped) {
      stopped = clock.Now();
      client.Stop(job);
    } else if (!cancelled && clock.Now() - *stopped > kSignalEcho) {
      cancelled = clock.Now();
      client.Cancel(job);
    }
  }
}

}  // namespace

Seconds SinceLaunch() { return SteadyClock().Now() - kLaunch; }

std::vector<Parameter> RunParameters(std::vector<Parameter> others) {
  others.insert(others.begin(), {kHeartbeatOption,
                                 absl::StrCat("Seconds of silence after which a process is taken for frozen (default ",
                                              kDefaultHeartbeatTimeout.count(), ")"),
                                 Parameter::kOptional});
  return RecipeParameters(std::move(others));
}

JobResult RunHere(const JobConfig& config, const Arguments& arguments,
                  const std::function<void(const JobEvent&)>& on_event) {
  const Seconds heartbeat_timeout = HeartbeatTimeout(arguments);
  MentionKeysWithoutEffect(config.keys_without_effect);

  // Ctrl-C also ends the `tee` in `reins run ... | tee log`, and the job must still save.
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t signals = BlockStopSignals();
  const PrivateCluster cluster(std::filesystem::read_symlink("/proc/self/exe").replace_filename("reins-worker"),
                               heartbeat_timeout);
  const JobClient client = cluster.Client();
  const uint64_t job = client.Submit(config, SinceLaunch());
  const std::jthread relay(RelaySignals, signals, client, job);
  return client.Watch(job, [&](const JobEvent& event) {
    if (event.kind == JobEvent::kProgress) LogInfo(event.text);
    if (on_event) on_event(event);
  });
}

}  // namespace reins
