#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "controller/service/job_store.h"
#include "proto/agent.pb.h"

namespace reins {

struct NodeEntry {
  proto::Node node;
  std::string instance;
  uint64_t sequence = 0;  // Of its last report. 0 if there has been none since the controller started.
  Seconds heard{0};
  bool leaving = false;
  bool lost = false;
  std::set<int32_t> in_use;  // By processes, which may outlast their attempt.
};

// The nodes that a controller knows, by name. Times are on an AwakeClock. Calls must not overlap.
class NodeTable {
 public:
  static constexpr size_t kMaxNodes = 1024;

  // Starts with the stored nodes, which have the usual time to be heard from.
  NodeTable(JobStore& store, Seconds heartbeat_timeout, Seconds now);

  // The entry of the agent that sent this, which joins if it is new. Null while it waits to learn whether the name that
  // it wants is its own from before a restart, or a living agent's. Throws InputError if it cannot join.
  NodeEntry* Admit(const proto::NodeReport& report, Seconds now);
  // Returns those that have just been lost. Forgets those that were lost a day ago.
  std::vector<std::string> FindLost(Seconds now);
  // A report of its agent that was still on its way does not bring it back.
  void Dismiss(const std::string& name);

  // Null unless that very agent is there, and not lost.
  const NodeEntry* FindLiving(const std::string& name, const std::string& instance) const;
  const std::map<std::string, NodeEntry>& entries() const { return entries_; }

  // It goes with the name, so it outlasts the agent.
  void SetDrained(const std::string& name, bool drained);
  bool Drained(const std::string& name) const { return drained_.contains(name); }
  bool Leaving(const std::string& name) const;
  bool TakesJobs(const NodeEntry& entry) const;

 private:
  NodeEntry& Join(const proto::NodeReport& report, const std::string& name, Seconds now);
  void Remove(const std::string& name);
  bool MayBeDead(const NodeEntry& entry, Seconds now) const;

  JobStore& store_;
  const Seconds timeout_;
  std::map<std::string, NodeEntry> entries_;
  std::set<std::string> drained_;
  std::deque<std::string> dismissed_;  // The latest instances.
};

// Whether it is like a host's name, which is what makes it safe in labels and tables.
bool IsNodeName(const std::string& name);
// Throws InputError if it is not.
void RequireNodeName(const std::string& name);

}  // namespace reins
