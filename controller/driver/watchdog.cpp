#include "controller/driver/watchdog.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <tuple>

#include "proto/lifeline.h"

namespace reins {

std::optional<proto::Fault> Watchdog::Look(Seconds now, uint64_t own_pulses,
                                           std::span<const WorkerLink::Signs> workers) {
  using Signs = WorkerLink::Signs;
  const auto blame = [&](auto worker, const std::string& how) {
    return MakeFault(worker == workers.end() ? kDriverRank : static_cast<int32_t>(worker - workers.begin()), how);
  };
  for (auto worker = workers.begin(); worker != workers.end(); ++worker) {
    if (const std::optional<std::string>& fault = worker->fault) return blame(worker, *fault);
  }

  uint64_t pulses = own_pulses;
  for (const Signs& worker : workers) pulses += worker.pulses + (worker.heard ? 1 : 0);
  if (std::exchange(pulses_, pulses) != pulses) moved_at_ = now;

  if (const auto starting = std::ranges::find(workers, false, &Signs::heard); starting != workers.end()) {
    if (now - moved_at_ < kStartUpAllowance) return std::nullopt;
    return blame(starting, absl::StrCat("did not start within ", kStartUpAllowance.count(), " s"));
  }
  if (now - moved_at_ < stall_timeout_) return std::nullopt;
  const auto position = [](const Signs& worker) {
    return std::tuple(!worker.silent, worker.team_calls, !worker.busy, worker.collectives);
  };
  return blame(
      std::ranges::any_of(workers, &Signs::busy) ? std::ranges::min_element(workers, {}, position) : workers.end(),
      absl::StrCat("made no progress for ", stall_timeout_.count(), " s (cluster.stall_timeout_seconds)"));
}

}  // namespace reins
