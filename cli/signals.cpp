#include "cli/signals.h"

#include <optional>

#include "base/clock.h"
#include "base/logging.h"
#include "cli/command.h"
#include "proto/lifeline.h"

namespace reins {
namespace {

// `timeout` and `make` pass on a signal that the process group has already had, and that is one request, not two.
constexpr Seconds kSignalEcho{0.1};
// Slurm sends SIGTERM for the step and again for the job, and a closed terminal SIGHUP from the shell and the system.
constexpr Seconds kTerminateEcho{5};
constexpr Seconds kGrace = 2 * kAbortGrace;

}  // namespace

StopSignals::StopSignals() {
  // Ctrl-C also ends the `tee` in `reins run ... | tee log`, and the job must still save.
  std::signal(SIGPIPE, SIG_IGN);
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGINT);
  sigaddset(&signals_, SIGTERM);
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals_, SIGHUP);  // Unless under nohup.
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
}

void StopSignals::Await() const {
  int signal = 0;
  sigwait(&signals_, &signal);
}

std::jthread StopSignals::Relay(std::function<void()> first, std::function<void()> second) const {
  return std::jthread(
      [signals = signals_, first = std::move(first), second = std::move(second)](const std::stop_token& ended) {
        constexpr timespec kPoll{.tv_nsec = 20'000'000};
        const SteadyClock clock;
        std::optional<Seconds> first_at;
        std::optional<Seconds> second_at;
        while (!ended.stop_requested()) {
          if (second_at && clock.Now() - *second_at > kGrace) {
            LogError("ended at once, without waiting for the work to stop");
            std::_Exit(kExitFailure);
          }
          const int signal = sigtimedwait(&signals, nullptr, &kPoll);
          if (signal < 0) continue;
          if (!first_at) {
            first_at = clock.Now();
            first();
          } else if (!second_at && clock.Now() - *first_at > (signal == SIGINT ? kSignalEcho : kTerminateEcho)) {
            second_at = clock.Now();
            second();
          }
        }
      });
}

}  // namespace reins
