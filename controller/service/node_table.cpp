#include "controller/service/node_table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/error.h"
#include "controller/agent/devices.h"
#include "proto/heartbeat.h"

namespace reins {
namespace {

constexpr size_t kLongestName = 100;
constexpr Seconds kForgetAfter = std::chrono::hours(24);
// A living agent is heard in every one.
constexpr int kHeartbeatsToYieldName = 3;

bool ShareAGpu(const proto::Node& left, const proto::Node& right) {
  return std::ranges::any_of(left.devices(), [&](const proto::Device& device) {
    return !device.uuid().empty() && std::ranges::count(right.devices(), device.uuid(), &proto::Device::uuid) > 0;
  });
}

}  // namespace

bool IsNodeName(const std::string& name) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_'; };
  return !name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, plain);
}

void RequireNodeName(const std::string& name) {
  if (!IsNodeName(name)) {
    throw InputError(absl::StrCat("\"", absl::CHexEscape(name.substr(0, kLongestName)),
                                  "\" cannot name a node; use up to ", kLongestName,
                                  " letters, digits, dots, hyphens and underscores"));
  }
}

NodeTable::NodeTable(JobStore& store, Seconds heartbeat_timeout, Seconds now)
    : store_(store), timeout_(heartbeat_timeout), drained_(store.Drained()) {
  for (const proto::StoredNode& stored : store.Nodes()) {
    entries_[stored.node().name()] = {.node = stored.node(), .instance = stored.instance(), .heard = now};
  }
}

NodeEntry* NodeTable::Admit(const proto::NodeReport& report, Seconds now) {
  const std::string& wanted = report.node().name();
  if (report.protocol() != kProtocol) {
    throw InputError(absl::StrCat("this agent is of Reins ", report.node().version(), ", which cannot work with the ",
                                  "controller's " REINS_VERSION "; install the same version on both"));
  }
  for (auto& [name, entry] : entries_) {
    if (entry.instance == report.instance()) return &entry;
  }
  if (std::ranges::count(dismissed_, report.instance()) > 0) return nullptr;
  RequireNodeName(wanted);
  if (report.node().devices().empty() || report.node().devices_size() > kMaxDevicesPerNode) {
    throw InputError(absl::StrCat("a node offers from 1 to ", kMaxDevicesPerNode, " devices"));
  }

  const auto lives = [&](const NodeEntry& entry) {
    return entry.sequence > 0 && now - entry.heard < Seconds(report.age_seconds());
  };
  for (const auto& [name, entry] : entries_) {
    if (MayBeDead(entry, now) || !ShareAGpu(entry.node, report.node())) continue;
    if (!lives(entry)) return nullptr;
    throw InputError(absl::StrCat("node ", name, " already offers one of these GPUs; run one agent a machine, or give ",
                                  "each its own CUDA_VISIBLE_DEVICES"));
  }
  for (int number = 1;; ++number) {
    const std::string name = number == 1 ? wanted : absl::StrCat(wanted, "-", number);
    const auto holder = entries_.find(name);
    if (holder == entries_.end() || MayBeDead(holder->second, now)) return &Join(report, name, now);
    if (!lives(holder->second)) return nullptr;
  }
}

// To replace one that is only cut off is safe, since its attempts are fenced off like those of any lost node.
bool NodeTable::MayBeDead(const NodeEntry& entry, Seconds now) const {
  return entry.lost || now - entry.heard > kHeartbeatsToYieldName * HeartbeatInterval(timeout_);
}

NodeEntry& NodeTable::Join(const proto::NodeReport& report, const std::string& name, Seconds now) {
  if (entries_.size() >= kMaxNodes && !entries_.contains(name)) {
    throw InputError(absl::StrCat("the controller has its limit of ", kMaxNodes, " nodes"));
  }
  proto::StoredNode stored;
  *stored.mutable_node() = report.node();
  stored.mutable_node()->set_name(name);
  stored.set_instance(report.instance());
  store_.PutNode(stored);
  return entries_[name] = {.node = stored.node(), .instance = stored.instance(), .heard = now};
}

std::vector<std::string> NodeTable::FindLost(Seconds now) {
  std::vector<std::string> lost;
  std::vector<std::string> forgotten;
  for (auto& [name, entry] : entries_) {
    if (now - entry.heard > timeout_ && !std::exchange(entry.lost, true)) lost.push_back(name);
    if (now - entry.heard > timeout_ + kForgetAfter) forgotten.push_back(name);
  }
  for (const std::string& name : forgotten) Remove(name);
  return lost;
}

void NodeTable::Dismiss(const std::string& name) {
  dismissed_.push_back(entries_.at(name).instance);
  if (dismissed_.size() > kMaxNodes) dismissed_.pop_front();
  Remove(name);
}

void NodeTable::Remove(const std::string& name) {
  store_.RemoveNode(name);
  entries_.erase(name);
}

const NodeEntry* NodeTable::FindLiving(const std::string& name, const std::string& instance) const {
  const auto found = entries_.find(name);
  const bool living = found != entries_.end() && found->second.instance == instance && !found->second.lost;
  return living ? &found->second : nullptr;
}

void NodeTable::SetDrained(const std::string& name, bool drained) {
  store_.SetDrained(name, drained);
  if (drained) {
    drained_.insert(name);
  } else {
    drained_.erase(name);
  }
}

bool NodeTable::Leaving(const std::string& name) const { return entries_.contains(name) && entries_.at(name).leaving; }

bool NodeTable::TakesJobs(const NodeEntry& entry) const {
  return entry.sequence > 0 && !entry.lost && !entry.leaving && !Drained(entry.node.name());
}

}  // namespace reins
