// The part of the Controller that puts its jobs and nodes to the queue, and starts what that places.

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "controller/job_words.h"
#include "controller/service/controller.h"
#include "controller/service/job_life.h"
#include "controller/service/job_size.h"

namespace reins {
namespace {

using proto::Job;

}  // namespace

void Controller::Schedule() {
  // A job that leaves the choice to Reins would rather wait for a GPU than take days on CPUs.
  proto::DeviceKind automatic = proto::ANY_DEVICE;
  for (const auto& [name, entry] : nodes_.entries()) {
    if (automatic != proto::CUDA) automatic = entry.node.kind();
  }
  const auto kind_of = [&](const Job& job) {
    return job.needs().kind() == proto::ANY_DEVICE ? automatic : job.needs().kind();
  };

  absl::flat_hash_map<std::string_view, uint64_t> folder_users(unended_.size());
  for (const auto& [id, attempt] : attempts_) folder_users[unended_.at(id).job().checkpoint_dir()] = id;
  std::optional<double> next_look;
  std::vector<WaitingJob> waiting;
  waiting.reserve(unended_.size());
  const double now = Now();
  const auto consider = [&](WaitingJob job, double not_before) {
    if (not_before > now) {
      next_look = std::min(not_before, next_look.value_or(not_before));
    } else {
      waiting.push_back(std::move(job));
    }
  };
  for (auto& [id, stored] : unended_) {
    Job& job = *stored.mutable_job();
    if (job.state() == Job::RUNNING) {
      if (!stored.attempt().stop() && !ReplacementsHaveRunOut(stored)) job.clear_reason();
      if (const std::optional<WaitingJob> more = MoreGeneratorsFor(stored)) consider(*more, ReplacementTime(stored));
      continue;
    }
    const uint64_t user = folder_users.try_emplace(job.checkpoint_dir(), id).first->second;
    if (user != id && !job.checkpoint_dir().empty()) {
      job.set_reason(absl::StrCat("job ", user,
                                  " has the same checkpointing.checkpoint_dir, so this one waits for it, ",
                                  "and then goes on from its checkpoints"));
    } else {
      consider(StartOf(stored, kind_of(job)), stored.not_before());
    }
  }

  Placements placements = queue_.Place(std::move(waiting), OpenNodes());
  // Those that get generators may be left wanting more, or with some to retire.
  if (!placements.generators.empty()) next_look = now;
  for (const auto& [id, reason] : placements.waiting) KeepWaiting(unended_.at(id), placements.reasons[reason]);
  for (const auto& [id, generators] : placements.generators) placements.starts.try_emplace(id);
  for (const auto& [id, shares] : placements.starts) {
    Start(id, kind_of(unended_.at(id).job()), shares, placements.generators[id]);
  }
  schedule_at_ = next_look;
}

std::optional<WaitingJob> Controller::MoreGeneratorsFor(const proto::StoredJob& job) const {
  const int32_t wanted = GeneratorsWanted(job, ClosingNodes());
  if (wanted == 0 || attempts_.at(job.job().id()).Ending(job)) return std::nullopt;
  WaitingJob more = StartOf(job, job.job().needs().kind());
  more.interrupted = GeneratorsStaying(job.job(), ClosingNodes()) < job.generators_held();
  more.nodes = 0;
  more.generators = wanted;
  for (const Part& part : PartsOf(job)) {
    const NodeEntry& entry = nodes_.entries().at(part.node);
    more.network = entry.node.network();
    if (nodes_.TakesJobs(entry)) more.devices_held += static_cast<int32_t>(part.devices.size());
  }
  return more;
}

IsClosing Controller::ClosingNodes() const {
  return [this](const std::string& name) { return nodes_.Leaving(name) || nodes_.Drained(name); };
}

void Controller::KeepWaiting(proto::StoredJob& job, const std::string& reason) {
  if (!job.attempt().stop()) job.mutable_job()->set_reason(reason);
  // The last generators were kept for want of others, but a node that is leaving cannot wait.
  for (const proto::Generator& generator : job.job().generators()) {
    if (generator.leaving() || !nodes_.Leaving(generator.node())) continue;
    if (MoveJob(job, absl::StrCat("node ", generator.node(), " is leaving with its last generators"))) {
      AddToLog(job, {"Moving, because " + job.job().reason()});
    }
  }
}

std::vector<OpenNode> Controller::OpenNodes() const {
  std::vector<OpenNode> open;
  for (const auto& [name, entry] : nodes_.entries()) {
    if (!nodes_.TakesJobs(entry)) continue;
    const proto::Node node = Describe(entry);
    open.push_back({name, node.kind(), node.devices_size(), {}, node.network()});
    for (int32_t device = 0; device < node.devices_size(); ++device) {
      if (node.devices(device).job() == 0 && !entry.in_use.contains(device)) open.back().free.push_back(device);
    }
  }
  return open;
}

void Controller::Start(uint64_t id, proto::DeviceKind kind, const std::vector<proto::Share>& shares,
                       const std::vector<proto::Generator>& generators) {
  const auto instance_of = [&](const std::string& node) { return nodes_.entries().at(node).instance; };
  std::vector<std::string> instances;
  instances.reserve(shares.size());
  for (const proto::Share& share : shares) instances.push_back(instance_of(share.node()));
  proto::StoredJob job = unended_.at(id);
  if (!shares.empty()) BeginAttempt(job, kind, shares, instances, Now());
  const std::string where =
      absl::StrCat("attempt ", job.job().attempts(), " on ", absl::StrJoin(NodesOf(job.job()), ", "));
  const std::string added = generators.empty() ? "" : AddGenerators(job, generators, instance_of);
  Save(job);

  if (!shares.empty()) {
    settings_.log(absl::StrCat("Job ", id, " is running: ", where));
    if (!settings_.store) return;  // A private cluster has no other node to tell it from.
    AddToLog(job, {"Starting " + where});
  }
  if (!added.empty()) AddToLog(job, {added});
}

}  // namespace reins
