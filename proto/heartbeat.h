#pragma once

// How the processes of Reins judge each other's silence.

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/clock.h"

namespace reins {

// Raised when agents and controllers of different versions can no longer work together.
inline constexpr int kProtocol = 2;

inline constexpr Seconds kDefaultHeartbeatTimeout{20};

inline Seconds HeartbeatInterval(Seconds timeout) { return std::min(Seconds(1), timeout / 10); }

// Leaves out the time in which this process did not run, so that a job that was suspended whole (Ctrl-Z) can go on, and
// a controller that was frozen does not wake to find every node dead. Read it at least once a heartbeat.
class AwakeClock final : public Clock {
 public:
  explicit AwakeClock(Seconds heartbeat_timeout) : longest_gap_(2 * HeartbeatInterval(heartbeat_timeout)) {}

  Seconds Now() const override {
    const std::lock_guard lock(mutex_);
    const Seconds before = std::exchange(read_at_, SteadyClock().Now());
    return now_ += std::min(read_at_ - before, longest_gap_);
  }

 private:
  const Seconds longest_gap_;
  mutable std::mutex mutex_;
  mutable Seconds read_at_ = SteadyClock().Now();
  mutable Seconds now_{0};
};

}  // namespace reins
