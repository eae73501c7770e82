#include "controller/driver/roster.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/logging.h"
#include "proto/lifeline.h"

namespace reins {
namespace {

using Signs = WorkerLink::Signs;
using Listed = proto::DriverOrders::Worker;

std::vector<Signs> SignsOf(const std::vector<WorkerLink*>& links) {
  std::vector<Signs> signs;
  signs.reserve(links.size());
  for (WorkerLink* link : links) signs.push_back(link->signs());
  return signs;
}

}  // namespace

Roster::Roster(Options options, Seconds now)
    : options_(std::move(options)), watchdog_(options_.stall_timeout, now), looked_at_(now) {
  for (int32_t rank = 0; rank < options_.trainers; ++rank) {
    trainers_.push_back(&trainer_links_.emplace_back(options_.access, options_.heartbeat_timeout));
  }
}

void Roster::Obey(const proto::DriverOrders& orders) {
  {
    const std::lock_guard lock(mutex_);
    if (end_reason_) return;
    std::set<int32_t> present;
    for (const Listed& listed : orders.workers()) {
      if (listed.rank() < options_.trainers) {
        if (!listed.address().empty()) trainers_.at(listed.rank())->Connect(listed.address());
        continue;
      }
      Generator& generator = generators_.try_emplace(listed.rank(), options_).first->second;
      if (listed.state() == Listed::LOST) continue;
      present.insert(listed.rank());
      generator.leaving |= listed.state() == Listed::LEAVING;
      if (!listed.address().empty()) generator.link.Connect(listed.address());
    }
    for (auto& [rank, generator] : generators_) {
      if (present.contains(rank)) continue;
      generator.lost = true;
      EndGroup(rank, "the generator was lost");
    }
  }
  Notify();
}

std::optional<proto::Fault> Roster::Look(Seconds now, uint64_t own_pulses) {
  const std::lock_guard lock(mutex_);
  looked_at_ = now;
  const std::vector<Generators> groups = LiveGroups();
  bool all_idle = !groups.empty();
  for (const Generators& group : groups) all_idle &= WatchGenerators(group, now);
  const bool waiting = waiting_ > 0;
  if (waiting && !all_idle) ++excused_looks_;
  if (!groups.empty()) {
    starved_since_.reset();
  } else if (waiting && !starved_since_) {
    starved_since_ = now;
    LogInfo("Waiting for a generator: the job has none");
  }
  return watchdog_.Look(now, own_pulses + excused_looks_, SignsOf(trainers_));
}

// Returns whether the group is listening and has nothing to do.
bool Roster::WatchGenerators(const Generators& group, Seconds now) {
  const std::vector<Signs> signs = SignsOf(group.links);
  const bool idle = std::ranges::all_of(signs, [](const Signs& own) { return own.heard && !own.busy && !own.silent; });
  Generator& first = generators_.at(group.first_rank);
  if (!first.watchdog) first.watchdog.emplace(options_.stall_timeout, now);
  if (idle) ++first.idle_looks;
  const std::optional<proto::Fault> fault = first.watchdog->Look(now, first.idle_looks, signs);
  if (fault && fault->rank() != kDriverRank) {
    const int32_t rank = group.first_rank + fault->rank();
    EndGroup(rank, fault->how());
    generators_.at(rank).how = fault->how();
  }
  return idle;
}

void Roster::Report(proto::DriverState& state) {
  const std::lock_guard lock(mutex_);
  state.set_generator_tensor(tensor_);
  state.clear_given_up();
  state.clear_retired();
  for (const auto& [rank, generator] : generators_) {
    if (generator.lost) continue;
    if (const std::optional<std::string>& how = generator.how) *state.add_given_up() = MakeFault(rank, *how);
    if (generator.retired) state.add_retired(rank);
  }
}

bool Roster::AskedToStop() const { return std::ranges::any_of(SignsOf(trainers_), &Signs::asked_to_stop); }

Seconds Roster::Starved() {
  const std::lock_guard lock(mutex_);
  return waiting_ > 0 ? looked_at_ - starved_since_.value_or(looked_at_) : Seconds(0);
}

Seconds Roster::MovedAt() {
  const Seconds starved = Starved();
  const std::lock_guard lock(mutex_);
  return std::min(watchdog_.moved_at(), looked_at_ - starved);
}

Metrics Roster::Usage(int64_t trainer_tensor) {
  // The ranks of a tensor group preempt together, so only the first one counts.
  std::vector<std::pair<WorkerLink*, bool>> workers;
  for (int32_t rank = 0; rank < options_.trainers; ++rank) {
    trainers_[rank]->ThrowIfEnded();
    workers.emplace_back(trainers_[rank], rank % trainer_tensor == 0);
  }
  {
    const std::lock_guard lock(mutex_);
    for (auto& [rank, generator] : generators_) {
      workers.emplace_back(&generator.link, (rank - options_.trainers) % tensor_ == 0);
    }
  }
  Metrics usage;
  for (const auto& [link, first] : workers) {
    link->Refresh();
    for (const auto& [name, value] : link->signs().usage) {
      usage[name] = name == "preemptions" ? usage[name] + (first ? value : 0) : std::max(usage[name], value);
    }
  }
  return usage;
}

void Roster::SetGeneratorTensor(int32_t tensor) {
  const std::lock_guard lock(mutex_);
  tensor_ = tensor;
}

std::vector<Roster::Generators> Roster::generators() {
  const std::lock_guard lock(mutex_);
  if (end_reason_) throw TransientError(*end_reason_);
  return LiveGroups();
}

std::vector<Roster::Generators> Roster::LiveGroups() {
  if (tensor_ == 0) return {};
  std::map<int32_t, Generators> by_first;
  for (auto& [rank, generator] : generators_) {
    if (generator.done_with) continue;
    Generators& group = by_first[rank - ((rank - options_.trainers) % tensor_)];
    group.links.push_back(&generator.link);
    group.leaving |= generator.leaving;
  }
  std::vector<Generators> groups;
  for (auto& [first, group] : by_first) {
    group.first_rank = first;
    if (std::ssize(group.links) == tensor_) groups.push_back(std::move(group));
  }
  return groups;
}

void Roster::OnChange(std::function<void()> listener) {
  const std::lock_guard lock(listener_mutex_);
  listener_ = std::move(listener);
}

void Roster::GiveUp(int32_t rank, const std::string& how) {
  const std::lock_guard lock(mutex_);
  if (!end_reason_ && EndGroup(rank, how)) generators_.at(rank).how = how;
}

void Roster::Retire(int32_t rank) {
  const std::lock_guard lock(mutex_);
  if (EndGroup(rank, "the generator has retired")) generators_.at(rank).retired = true;
}

// Returns whether that is news. Until the tensor size is known, each rank stands alone.
bool Roster::EndGroup(int32_t rank, const std::string& reason) {
  const bool news = !generators_.at(rank).done_with;
  const int32_t size = std::max(tensor_, 1);
  const int32_t first = rank - ((rank - options_.trainers) % size);
  for (auto member = generators_.lower_bound(first); member != generators_.lower_bound(first + size); ++member) {
    member->second.done_with = true;
    member->second.link.End(reason);
  }
  return news;
}

void Roster::Dismiss() {
  std::vector<WorkerLink*> links = trainers_;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [rank, generator] : generators_) links.push_back(&generator.link);
  }
  std::vector<std::jthread> calls;
  calls.reserve(links.size());
  for (WorkerLink* link : links) calls.emplace_back(&WorkerLink::Dismiss, link);
}

void Roster::End(const std::string& reason) {
  {
    const std::lock_guard lock(mutex_);
    if (!end_reason_) end_reason_ = reason;
    for (WorkerLink* link : trainers_) link->End(reason);
    for (auto& [rank, generator] : generators_) generator.link.End(reason);
  }
  Notify();
}

void Roster::Notify() {
  const std::lock_guard lock(listener_mutex_);
  if (listener_) listener_();
}

}  // namespace reins
