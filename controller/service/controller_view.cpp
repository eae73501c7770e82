// The part of the Controller that only looks.

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/error.h"
#include "controller/service/controller.h"

namespace reins {
namespace {

using proto::Job;

constexpr int kMostListed = 1000;
constexpr Seconds kFollowPatience{3};

}  // namespace

ClusterSummary Controller::Summary() {
  const std::lock_guard lock(mutex_);
  ClusterSummary summary{.jobs_in_state = store_.CountByState(), .restarts = restarts_, .failures = failures_};
  for (const auto& [id, stored] : unended_) {
    if (stored.job().state() == Job::RUNNING) {
      summary.running.push_back(stored.job());
    } else if (summary.longest_queued_since == 0 || stored.queued_at() < summary.longest_queued_since) {
      summary.longest_queued_since = stored.queued_at();
    }
  }
  return summary;
}

proto::Job Controller::Get(uint64_t id) {
  const std::lock_guard lock(mutex_);
  return Load(id).job();
}

proto::JobList Controller::List(const proto::ListRequest& request) {
  if (request.limit() < 1 || request.limit() > kMostListed) {
    throw InputError(absl::StrCat("a listing has from 1 to ", kMostListed, " jobs"));
  }
  proto::JobList list;
  const std::lock_guard lock(mutex_);
  const auto add = [&](const proto::StoredJob& stored) {
    const auto newer = unended_.find(stored.job().id());
    Job& job = *list.add_jobs() = (newer == unended_.end() ? stored : newer->second).job();
    job.mutable_progress()->clear_metrics();
  };
  constexpr uint64_t kNewest = std::numeric_limits<int64_t>::max();
  const uint64_t before = request.before() == 0 ? kNewest : std::min(request.before(), kNewest);
  std::ranges::for_each(store_.Before(before, request.limit()), add);
  // Ids count from 1, and no job is ever removed.
  if (!list.jobs().empty() && list.jobs().rbegin()->id() > 1) list.set_before(list.jobs().rbegin()->id());
  for (auto running = attempts_.rbegin(); request.before() == 0 && running != attempts_.rend(); ++running) {
    if (running->first < list.before()) add(unended_.at(running->first));
  }
  return list;
}

proto::FollowReply Controller::Follow(const proto::FollowRequest& request) {
  const uint64_t id = request.id();
  std::unique_lock lock(mutex_);
  logs_changed_.wait_for(lock, request.wait() ? kFollowPatience : Seconds(0),
                         [&] { return closed_ || !unended_.contains(id) || store_.LastLogLine(id) > request.after(); });
  proto::FollowReply reply;
  *reply.mutable_job() = Load(id).job();
  store_.ReadLog(id, request.after(), reply);
  return reply;
}

proto::NodeList Controller::Nodes() {
  const std::lock_guard lock(mutex_);
  proto::NodeList list;
  for (const auto& [name, entry] : nodes_.entries()) *list.add_nodes() = Describe(entry);
  return list;
}

proto::Node Controller::Describe(const NodeEntry& entry) const {
  proto::Node node = entry.node;
  const std::vector<Tenant> tenants = TenantsOf(entry);
  for (const auto& [id, part] : tenants) {
    for (const int32_t device : part.devices) {
      if (device < node.devices_size()) node.mutable_devices(device)->set_job(id);
    }
  }
  if (entry.lost) {
    node.set_state(proto::Node::LOST);
  } else if (entry.leaving || nodes_.Drained(node.name())) {
    node.set_state(tenants.empty() ? proto::Node::DRAINED : proto::Node::DRAINING);
  }
  return node;
}

}  // namespace reins
