#pragma once

#include <csignal>
#include <functional>
#include <thread>

namespace reins {

// Ctrl-C, SIGTERM and SIGHUP, as requests to stop. Make it before any thread, which then inherits that they are
// blocked.
class StopSignals {
 public:
  StopSignals();

  void Await() const;
  // Calls `first` at the first request and `second` at the next, on a thread that lasts as long as the result. A
  // process that is still there some seconds after the second, stuck on a dead file system say, exits.
  std::jthread Relay(std::function<void()> first, std::function<void()> second) const;

 private:
  sigset_t signals_{};
};

}  // namespace reins
