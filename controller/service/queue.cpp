#include "controller/service/queue.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <functional>
#include <set>
#include <tuple>

#include "controller/job_words.h"

namespace reins {
namespace {

using Shape = std::tuple<proto::DeviceKind, int32_t, int32_t, int32_t, int32_t, std::string>;

Shape ShapeOf(const WaitingJob& job) {
  return {job.kind, job.nodes, job.devices_per_node, job.least_generators, job.devices_held, job.network};
}

int64_t LeastDevices(const WaitingJob& job) {
  return (int64_t{job.nodes} * job.devices_per_node) + job.least_generators;
}

bool MayUse(const OpenNode& node, const WaitingJob& job) {
  return node.kind == job.kind && (job.network.empty() || node.network == job.network);
}

bool Suits(const OpenNode& node, const WaitingJob& job) {
  return MayUse(node, job) && node.devices >= job.devices_per_node;
}

int64_t SuitableNodes(const std::vector<OpenNode>& nodes, const WaitingJob& job) {
  return std::ranges::count_if(nodes, [&](const OpenNode& node) { return Suits(node, job); });
}

bool Fits(const WaitingJob& job, const std::vector<OpenNode>& nodes) {
  int64_t devices = 0;
  for (const OpenNode& node : nodes) devices += MayUse(node, job) ? node.devices : 0;
  return SuitableNodes(nodes, job) >= job.nodes && devices - job.devices_held >= LeastDevices(job);
}

// The job, confined to each network that could hold it.
std::vector<WaitingJob> Options(const WaitingJob& job, const std::vector<OpenNode>& nodes) {
  std::set<std::string> networks{job.network};
  if (job.network.empty() && (job.nodes > 1 || job.generators > 0)) {
    networks.clear();
    for (const OpenNode& node : nodes) networks.insert(node.network);
  }
  std::vector<WaitingJob> options;
  for (const std::string& network : networks) {
    options.emplace_back(job).network = network;
    if (!Fits(options.back(), nodes)) options.pop_back();
  }
  return options;
}

std::string Opening(const WaitingJob& job) {
  if (job.nodes == 0) return "it needs more generators, and ";
  proto::Needs needs;
  needs.set_kind(job.kind);
  needs.set_nodes(job.nodes);
  needs.set_devices_per_node(job.devices_per_node);
  needs.set_generators(job.least_generators);
  return absl::StrCat("it needs ", Describe(needs), ", and ");
}

std::string ExplainNetworks(const WaitingJob& job, const std::vector<OpenNode>& nodes) {
  constexpr size_t kNamed = 3;
  std::map<std::string, std::string> examples;
  for (const OpenNode& node : nodes) {
    if (node.kind == job.kind && examples.size() < kNamed) examples.try_emplace(node.network, node.name);
  }
  const auto name = [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.second, " is on ", entry.first);
  };
  return absl::StrCat("the nodes cannot all reach each other: ", absl::StrJoin(examples, ", ", name),
                      "; give `reins agent` an --address that the others can reach");
}

// One pass over the queue, which hands out what is left of the nodes.
class Pass {
 public:
  explicit Pass(const std::vector<OpenNode>& nodes) : whole_(nodes), left_(nodes) {}

  void Consider(const WaitingJob& job) {
    // What is left only shrinks, so a long queue costs a look-up a job.
    if (const auto known = hopeless_.find(ShapeOf(job)); known != hopeless_.end()) {
      placements_.waiting.emplace_back(job.id, known->second);
      return;
    }
    const std::vector<WaitingJob> options = Options(job, whole_);
    if (std::ranges::any_of(options, std::bind_front(&Pass::Start, this))) return;
    placements_.waiting.emplace_back(job.id, placements_.reasons.size());
    placements_.reasons.push_back(Explain(job));
    if (std::ranges::none_of(options, std::bind_front(&Pass::Reserve, this))) {
      hopeless_[ShapeOf(job)] = placements_.reasons.size() - 1;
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

  int64_t FreeDevices(const WaitingJob& job) const {
    int64_t free = 0;
    for (const OpenNode& node : left_) free += MayUse(node, job) ? std::ssize(node.free) : 0;
    return free;
  }

  // On the fullest nodes that will do, which keeps whole ones for large jobs.
  bool Start(const WaitingJob& job) {
    const auto cost = [&](const OpenNode& node) { return std::pair(node.name == job.avoided_node, node.free.size()); };
    const std::vector<OpenNode*> chosen = Choose(job, job.devices_per_node, cost);
    if (std::ssize(chosen) < job.nodes || FreeDevices(job) < LeastDevices(job)) return false;
    for (OpenNode* node : chosen) {
      proto::Share& share = placements_.starts[job.id].emplace_back();
      share.set_node(node->name);
      share.mutable_devices()->Add(node->free.begin(), node->free.begin() + job.devices_per_node);
      node->free.erase(node->free.begin(), node->free.begin() + job.devices_per_node);
    }
    PlaceGenerators(job);
    return true;
  }

  // A group's ranks talk at every layer, so it spans nodes only when no node has room for it.
  void PlaceGenerators(const WaitingJob& job) {
    const int64_t size = job.group_size;
    for (int64_t left = std::min<int64_t>(job.generators, FreeDevices(job)) / size * size; left > 0;) {
      const int64_t unfinished = left % size;
      OpenNode& node = *std::ranges::min_element(left_, {}, [&](const OpenNode& node) {
        const int64_t free = std::ssize(node.free);
        return std::tuple(!MayUse(node, job) || free == 0, free < size, node.name == job.avoided_node, free < left,
                          free < left ? -free : free);
      });
      int64_t taken = std::min(std::ssize(node.free), unfinished > 0 ? unfinished : left);
      if (taken > size) taken -= taken % size;
      for (int64_t index = 0; index < taken; ++index) {
        proto::Generator& generator = placements_.generators[job.id].emplace_back();
        generator.set_node(node.name);
        generator.set_device(node.free[index]);
      }
      node.free.erase(node.free.begin(), node.free.begin() + taken);
      left -= taken;
    }
  }

  bool Reserve(const WaitingJob& job) {
    const std::vector<OpenNode*> chosen = Choose(job, 0, [](const OpenNode& node) { return -std::ssize(node.free); });
    if (std::ssize(chosen) < job.nodes) return false;
    for (OpenNode* node : chosen) {
      Keep(job, *node, job.devices_per_node);
      node->devices -= job.devices_per_node;
    }
    int64_t generators = job.least_generators;
    for (OpenNode& node : left_) generators -= MayUse(node, job) ? Keep(job, node, generators) : 0;
    return true;
  }

  // Returns how many were free.
  int64_t Keep(const WaitingJob& job, OpenNode& node, int64_t devices) {
    const int64_t kept = std::min(std::ssize(node.free), devices);
    if (kept > 0) keeper_.try_emplace(job.kind, job.id);
    node.free.resize(node.free.size() - kept);
    return kept;
  }

  std::string Explain(const WaitingJob& job) const {
    if (std::optional<std::string> obstacle = Obstacle(job, whole_)) return *std::move(obstacle);
    if (const auto keeper = keeper_.find(job.kind); keeper != keeper_.end()) {
      return absl::StrCat(Opening(job), "what is free is kept for job ", keeper->second, ", which is ahead of it");
    }
    return Opening(job) + "waits for other jobs to end";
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
    if (job.nodes == 0) continue;  // It has started.
    const auto [entry, unknown] = fits.try_emplace(ShapeOf(job));
    if (unknown) entry->second = !Options(job, nodes).empty();
    if (entry->second) oldest = std::min(job.id, oldest.value_or(job.id));
  }
  return oldest;
}

}  // namespace

std::optional<std::string> Obstacle(const WaitingJob& job, const std::vector<OpenNode>& nodes) {
  if (!Options(job, nodes).empty()) return std::nullopt;
  WaitingJob anywhere = job;
  anywhere.network.clear();
  if (Fits(anywhere, nodes)) return Opening(job) + ExplainNetworks(job, nodes);

  const int64_t suitable = SuitableNodes(nodes, anywhere);
  std::string lack = "the nodes that are ready have too few devices";
  if (suitable < job.nodes) {
    lack = absl::StrCat(suitable == 0 ? "no node that is ready has" : absl::StrCat("only ", suitable, " ready"),
                        suitable == 0 ? "" : (suitable == 1 ? " node has" : " nodes have"),
                        job.devices_per_node == 1 ? " one" : " so many");
  }
  return absl::StrCat(Opening(job), lack, "; `reins agent", job.kind == proto::CPU ? " --cpu" : "", "` adds a node");
}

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
