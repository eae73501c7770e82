#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/clock.h"
#include "controller/driver/worker_link.h"
#include "proto/agent.pb.h"

namespace reins {

// Finds the process at fault when a job goes silent or stands still. A step may take any time while any process of the
// job gives pulses (base/pulse.h). Of ranks that stand still together, it names the one that has come least far.
class Watchdog {
 public:
  // A worker is silent while it loads libtorch, which from a cold network file system takes minutes.
  static constexpr Seconds kStartUpAllowance{300};

  Watchdog(Seconds stall_timeout, Seconds now) : stall_timeout_(stall_timeout), moved_at_(now) {}

  // `workers` are by rank.
  std::optional<proto::Fault> Look(Seconds now, uint64_t own_pulses, std::span<const WorkerLink::Signs> workers);
  Seconds moved_at() const { return moved_at_; }

 private:
  Seconds stall_timeout_;
  Seconds moved_at_;
  uint64_t pulses_ = 0;
};

}  // namespace reins
