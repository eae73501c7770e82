#include "controller/service/queue.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>
#include <tuple>

#include "controller/job_words.h"

namespace reins {
namespace {

using Shape = std::tuple<proto::DeviceKind, int32_t, int32_t>;

Shape ShapeOf(const WaitingJob& job) { return {job.kind, job.nodes, job.devices_per_node}; }

bool Suits(const OpenNode& node, const WaitingJob& job) {
  return node.kind == job.kind && node.devices >= job.devices_per_node;
}

int64_t SuitableNodes(const std::vector<OpenNode>& nodes, const WaitingJob& job) {
  return std::ranges::count_if(nodes, [&](const OpenNode& node) { return Suits(node, job); });
}

// One pass over the queue, which hands out what is left of the nodes.
class Pass {
 public:
  explicit Pass(const std::vector<OpenNode>& nodes) : whole_(nodes), left_(nodes) {}

  void Consider(const WaitingJob& job) {
    // What is left only shrinks, so a long queue costs a look-up a job.
    if (const auto known = hopeless_.find(ShapeOf(job)); known != hopeless_.end()) {
      placements_.waiting.emplace_back(job.id, known->second);
    } else if (!Start(job)) {
      placements_.waiting.emplace_back(job.id, placements_.reasons.size());
      placements_.reasons.push_back(Explain(job));
      if (!Reserve(job)) hopeless_[ShapeOf(job)] = placements_.reasons.size() - 1;
    }
  }

  Placements Take() { return std::move(placements_); }

 private:
  // The job's number of nodes, those with the lowest `cost` first, or none if too few suit it.
  template <typename Cost>
  std::vector<OpenNode*> Choose(const WaitingJob& job, int32_t least_free, const Cost& cost) {
    std::vector<OpenNode*> chosen;
    for (OpenNode& node : left_) {
      if (Suits(node, job) && std::ssize(node.free) >= least_free) chosen.push_back(&node);
    }
    std::ranges::stable_sort(chosen, {}, [&](const OpenNode* node) { return cost(*node); });
    chosen.resize(std::ssize(chosen) < job.nodes ? 0 : job.nodes);
    return chosen;
  }

  // On the fullest nodes that will do, which keeps whole ones for large jobs.
  bool Start(const WaitingJob& job) {
    const auto cost = [&](const OpenNode& node) { return std::pair(node.name == job.avoided_node, node.free.size()); };
    for (OpenNode* node : Choose(job, job.devices_per_node, cost)) {
      proto::Share& share = placements_.starts[job.id].emplace_back();
      share.set_node(node->name);
      share.mutable_devices()->Add(node->free.begin(), node->free.begin() + job.devices_per_node);
      node->free.erase(node->free.begin(), node->free.begin() + job.devices_per_node);
    }
    return placements_.starts.contains(job.id);
  }

  bool Reserve(const WaitingJob& job) {
    const std::vector<OpenNode*> chosen = Choose(job, 0, [](const OpenNode& node) { return -std::ssize(node.free); });
    for (OpenNode* node : chosen) {
      const int64_t kept = std::min<int64_t>(std::ssize(node->free), job.devices_per_node);
      if (kept > 0) keeper_.try_emplace(job.kind, job.id);
      node->devices -= job.devices_per_node;
      node->free.resize(node->free.size() - kept);
    }
    return !chosen.empty();
  }

  std::string Explain(const WaitingJob& job) const {
    proto::Needs needs;
    needs.set_kind(job.kind);
    needs.set_nodes(job.nodes);
    needs.set_devices_per_node(job.devices_per_node);
    const std::string start = absl::StrCat("it needs ", Describe(needs), ", and ");
    const int64_t suitable = SuitableNodes(whole_, job);
    if (suitable < job.nodes) {
      return absl::StrCat(start,
                          suitable == 0 ? "no node that is ready has" : absl::StrCat("only ", suitable, " ready"),
                          suitable == 0 ? "" : (suitable == 1 ? " node has" : " nodes have"),
                          job.devices_per_node == 1 ? " one" : " so many", "; `reins agent",
                          job.kind == proto::CPU ? " --cpu" : "", "` adds a node");
    }
    if (const auto keeper = keeper_.find(job.kind); keeper != keeper_.end()) {
      return absl::StrCat(start, "what is free is kept for job ", keeper->second, ", which is ahead of it");
    }
    return start + "waits for other jobs to end";
  }

  const std::vector<OpenNode>& whole_;
  std::vector<OpenNode> left_;
  std::map<Shape, size_t> hopeless_;
  std::map<proto::DeviceKind, uint64_t> keeper_;
  Placements placements_;
};

std::optional<uint64_t> OldestThatFits(const std::vector<WaitingJob>& jobs, const std::vector<OpenNode>& nodes) {
  std::map<Shape, bool> fits;
  std::optional<uint64_t> oldest;
  for (const WaitingJob& job : jobs) {
    const auto [entry, unknown] = fits.try_emplace(ShapeOf(job));
    if (unknown) entry->second = SuitableNodes(nodes, job) >= job.nodes;
    if (entry->second) oldest = std::min(job.id, oldest.value_or(job.id));
  }
  return oldest;
}

}  // namespace

Placements Queue::Place(std::vector<WaitingJob> jobs, const std::vector<OpenNode>& nodes) {
  const uint64_t oldest = OldestThatFits(jobs, nodes).value_or(0);
  if (std::exchange(oldest_, oldest) != oldest) overtakes_ = 0;
  const uint64_t overdue = overtakes_ >= kMostOvertakes ? oldest : 0;
  const auto place = [&](const WaitingJob& job) {
    return std::tuple(!job.interrupted, job.id != overdue, -job.priority, job.id);
  };
  if (!std::ranges::is_sorted(jobs, {}, place)) std::ranges::sort(jobs, {}, place);

  Pass pass(nodes);
  for (const WaitingJob& job : jobs) pass.Consider(job);
  Placements placements = pass.Take();
  overtakes_ += static_cast<int>(placements.starts.size());
  return placements;
}

}  // namespace reins
