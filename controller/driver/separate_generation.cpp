#include "controller/driver/separate_generation.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/error.h"
#include "base/logging.h"
#include "proto/chunks.h"
#include "proto/worker.grpc.pb.h"

namespace reins {
namespace {

using Weights = proto::Weights::Stub;

constexpr size_t kLongestCause = 1000;

std::string RanksInWords(int32_t first, size_t ranks) {
  return ranks == 1 ? absl::StrCat("worker ", first) : absl::StrCat("workers ", first, " to ", first + ranks - 1);
}

}  // namespace

struct SeparateGeneration::Group {
  int32_t first_rank = 0;
  bool newcomer = false;  // It came after the job had started.
  proto::WeightLink link;
  std::vector<WorkerLink*> senders;
  std::unique_ptr<RemoteTeam> team;

  // Under the mutex.
  int64_t edition = -1;  // Of the weights that it holds.
  bool loaded = false;
  bool pooled = false;
  bool linked = false;
  bool receiving = false;
  bool leaving = false;
  bool gone = false;
  std::optional<RemoteTeam::Failure> failure;

  std::thread life;
};

SeparateGeneration::SeparateGeneration(Roster& roster, Options options)
    : roster_(roster),
      options_(std::move(options)),
      pool_(options_.must_repeat, {options_.on_first_token, [this] { Wake(); }}) {
  roster_.OnChange([this] { FollowRoster(); });
  FollowRoster();
}

SeparateGeneration::~SeparateGeneration() {
  roster_.OnChange(nullptr);
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    changed_.notify_all();
  }
  drops_.Cancel();
  for (const auto& [rank, group] : groups_) {
    group->team->calls()->Cancel();
    for (WorkerLink* link : group->team->links()) link->EndUnlessConnected();
  }
  for (const auto& [rank, group] : groups_) group->life.join();
}

void SeparateGeneration::AwaitLoaded() {
  std::unique_lock lock(mutex_);
  Await(lock, [](const Group& group) { return group.loaded || group.gone; });
  started_ = true;
}

void SeparateGeneration::Submit(const std::vector<GroupRequest>& requests) {
  pool_.Submit(requests);
  Wake();
}

void SeparateGeneration::Continue(std::vector<NextTurn> turns) {
  pool_.Continue(std::move(turns));
  Wake();
}

std::vector<GeneratedGroup> SeparateGeneration::TakeFinished(Seconds patience) {
  const Roster::Waiting waiting(roster_);
  return pool_.TakeFinished(patience);
}

void SeparateGeneration::UpdateWeights() {
  std::unique_lock lock(mutex_);
  required_edition_ = edition_;
  for (const auto& [rank, group] : groups_) {
    if (group->pooled && group->edition < required_edition_) pool_.SetOpen(rank, false);
  }
  updating_ = true;
  const absl::Cleanup updated = [this] { updating_ = false; };
  changed_.notify_all();
  Await(lock, [this](const Group& group) { return !group.receiving && !WantsWeights(group); });
}

void SeparateGeneration::ChangeWeights(const std::function<int32_t()>& change) {
  std::unique_lock lock(mutex_);
  changing_ = true;  // For good, if the change fails.
  Await(lock, [](const Group& group) { return !group.receiving; });
  lock.unlock();
  const int32_t version = change();
  lock.lock();
  weight_version_ = version;
  ++edition_;
  changing_ = false;
  changed_.notify_all();
}

void SeparateGeneration::FollowRoster() {
  std::vector<Roster::Generators> listed;
  try {
    listed = roster_.generators();
  } catch (const TransientError&) {
    Fail(std::current_exception());
  }
  const std::lock_guard lock(mutex_);
  for (const Roster::Generators& generators : listed) {
    std::unique_ptr<Group>& group = groups_[generators.first_rank];
    if (!group) {
      group = std::make_unique<Group>();
      group->first_rank = generators.first_rank;
      group->newcomer = started_;
      const int64_t ranks = std::ssize(generators.links);
      group->link.set_name(absl::StrCat("generators-", generators.first_rank));
      *group->link.mutable_sender() = ToMessage(options_.policy);
      group->link.set_receivers(ranks);
      const int64_t place = (generators.first_rank - options_.policy.Ranks()) / ranks;
      const auto senders =
          roster_.trainers().begin() + (place % options_.policy.TensorGroups() * options_.policy.tensor);
      group->senders.assign(senders, senders + options_.policy.tensor);
      group->team = std::make_unique<RemoteTeam>(generators.links, generators.first_rank,
                                                 [this, &own = *group](const RemoteTeam::Failure& failure) {
                                                   const std::lock_guard failing(mutex_);
                                                   own.failure = failure;
                                                   changed_.notify_all();
                                                 });
      group->life = std::thread(&SeparateGeneration::Live, this, std::ref(*group));
    }
    if (generators.leaving && !std::exchange(group->leaving, true)) {
      if (group->pooled) pool_.SetOpen(group->first_rank, false);
      changed_.notify_all();
    }
  }
}

void SeparateGeneration::Live(Group& group) {
  try {
    Serve(group);
  } catch (const std::exception&) {
    // Only the team throws, and it tells of its failure as well.
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return group.failure || closing_; });
  }
  SeeOff(group);
}

void SeparateGeneration::Serve(Group& group) {
  const int32_t id = group.first_rank;
  const int64_t decode_rows = options_.load(*group.team, group.link.name());
  std::unique_lock lock(mutex_);
  group.loaded = true;
  changed_.notify_all();
  while (true) {
    const auto is_over = [&] {
      return closing_ || group.failure || (group.leaving && (!group.pooled || pool_.IsDrained(id)));
    };
    changed_.wait(lock, [&] { return is_over() || WantsWeights(group); });
    if (is_over()) return;
    group.receiving = group.linked = true;
    const int32_t version = weight_version_;
    lock.unlock();
    Transfer(group, version);
    lock.lock();
    if (closing_) return;
    group.receiving = false;
    group.edition = edition_;
    if (!std::exchange(group.pooled, true)) {
      const int64_t ranks = group.link.receivers();
      pool_.Add(id, {.team = group.team.get(), .ranks = ranks, .decode_rows = decode_rows});
      if (group.newcomer) LogInfo("Generating on " + RanksInWords(id, ranks) + " too");
    }
    pool_.SetOpen(id, !group.leaving);
    changed_.notify_all();
  }
}

// The senders' calls count as the receivers' own, so a failure at either end cancels both.
void SeparateGeneration::Transfer(Group& group, int32_t weight_version) {
  RemoteTeam& team = *group.team;
  group.link.set_weight_version(weight_version);
  std::vector<std::jthread> sending;
  sending.reserve(group.senders.size());
  for (WorkerLink* sender : group.senders) {
    sending.emplace_back([&, sender] {
      team.Attempt(0, [&](int64_t, WorkerLink&) { Ask(*sender, team.calls(), &Weights::Send, group.link); });
    });
  }
  team.Run([&](int64_t, WorkerLink& link) { Ask(link, team.calls(), &Weights::Receive, group.link); });
  sending.clear();
  team.Run([](int64_t, WorkerLink&) {});  // Throws if a sender has failed since.
}

void SeparateGeneration::SeeOff(Group& group) {
  std::unique_lock lock(mutex_);
  group.pooled = false;
  group.leaving = true;
  const int64_t unfinished = pool_.Remove(group.first_rank);
  const std::optional<RemoteTeam::Failure> failure = group.failure;
  const bool closing = closing_;
  const bool joining = group.newcomer && !group.loaded;
  changed_.notify_all();
  lock.unlock();

  group.team->Close();
  if (closing) return;
  if (!failure) {
    roster_.Retire(group.first_rank);
  } else {
    try {
      std::rethrow_exception(failure->error);
    } catch (const std::exception& error) {
      // What is no accident would fail on every other group too.
      if (dynamic_cast<const TransientError*>(&error) == nullptr && !joining) Fail(failure->error);
      roster_.GiveUp(group.first_rank + static_cast<int32_t>(failure->rank),
                     "failed: " + std::string(error.what()).substr(0, kLongestCause));
    }
  }
  try {
    for (WorkerLink* sender : group.senders) {
      if (group.linked) Ask(*sender, &drops_, &Weights::Drop, group.link);
    }
  } catch (const Error&) {
    Fail(std::current_exception());
  }

  lock.lock();
  if (unfinished > 0 && !failure_) {
    LogInfo(absl::StrCat("Handing out again the ", unfinished, unfinished == 1 ? " group" : " groups", " left by ",
                         RanksInWords(group.first_rank, group.team->links().size())));
  }
  group.receiving = false;
  group.gone = true;
  changed_.notify_all();
}

// A newcomer waits for the next update, unless requests are waiting for it.
bool SeparateGeneration::WantsWeights(const Group& group) {
  if (!group.loaded || group.leaving || changing_ || group.edition >= required_edition_) return false;
  if (!group.pooled) return updating_ || pool_.HasWaiting();
  return options_.in_flight_updates || pool_.IsDrained(group.first_rank);
}

void SeparateGeneration::Fail(const std::exception_ptr& error) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = error;
  pool_.Fail(error);
  changed_.notify_all();
}

void SeparateGeneration::Wake() {
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void SeparateGeneration::Await(std::unique_lock<std::mutex>& lock, const std::function<bool(const Group&)>& is_ready) {
  const Roster::Waiting waiting(roster_);
  changed_.wait(lock, [&] {
    return failure_ || std::ranges::all_of(groups_, [&](const auto& entry) { return is_ready(*entry.second); });
  });
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace reins
