#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "base/clock.h"
#include "controller/cluster_view.h"
#include "controller/service/attempt.h"
#include "controller/service/generators.h"
#include "controller/service/job_store.h"
#include "controller/service/node_table.h"
#include "controller/service/queue.h"

namespace reins {

struct ControllerSettings {
  std::optional<std::filesystem::path> store;  // None keeps the jobs in memory.
  Seconds heartbeat_timeout;
  // These two are called with the controller locked.
  std::function<void(const std::string& line)> log;
  // For an attempt that may have left its status.json as "running".
  std::function<void(const proto::Progress& progress, const std::string& cause)> abandoned;
};

// The jobs, the nodes, and what runs where. It has no thread and opens no port, and it stores each decision before any
// node or user learns of it. Thread-safe. The calls are those of proto/job.proto and proto/agent.proto.
class Controller final : public ClusterView {
 public:
  static constexpr size_t kMaxUnendedJobs = 100'000;

  // Silence is measured on `awake`, and `wall` is the time of day. Both must outlive it.
  Controller(ControllerSettings settings, const Clock& awake, const Clock& wall);

  proto::Job Submit(const proto::Submission& submission);
  proto::Job Cancel(uint64_t id, bool at_once);
  proto::Job Resume(uint64_t id);
  proto::Job Scale(const proto::ScaleRequest& request);
  proto::Node Drain(const std::string& name, bool undo);
  proto::NodeOrders Sync(const proto::NodeReport& report);

  ClusterSummary Summary() override;
  proto::Job Get(uint64_t id) override;
  proto::JobList List(const proto::ListRequest& request) override;
  proto::FollowReply Follow(const proto::FollowRequest& request) override;
  proto::NodeList Nodes() override;

  // Call it at every heartbeat. It finds lost nodes, and does again what the store refused.
  void Tick();
  // Calls that are being held return, and no later one is held.
  void Close();

 private:
  struct Tenant {
    uint64_t job;
    Part part;
  };

  void Hear(NodeEntry& entry, const proto::NodeReport& report);
  proto::NodeOrders OrdersFor(const NodeEntry& entry);
  std::vector<Tenant> TenantsOf(const NodeEntry& entry) const;
  proto::Node Describe(const NodeEntry& entry) const;

  void Settle();
  void Conclude(uint64_t id);
  void ReviewGenerators(uint64_t id);
  void Schedule();
  std::optional<WaitingJob> MoreGeneratorsFor(const proto::StoredJob& job) const;
  std::vector<OpenNode> OpenNodes() const;
  IsClosing ClosingNodes() const;
  void KeepWaiting(proto::StoredJob& job, const std::string& reason);
  // With no shares, the job is running already.
  void Start(uint64_t id, proto::DeviceKind kind, const std::vector<proto::Share>& shares,
             const std::vector<proto::Generator>& generators);

  proto::StoredJob Load(uint64_t id);
  void Save(const proto::StoredJob& job);
  void AddToLog(const proto::StoredJob& job, const std::vector<std::string>& lines);
  double Now() const { return wall_.Now().count(); }

  const ControllerSettings settings_;
  const Clock& awake_;
  const Clock& wall_;

  std::mutex mutex_;
  std::condition_variable orders_changed_;
  std::condition_variable logs_changed_;
  JobStore store_;
  NodeTable nodes_;
  Queue queue_;
  std::map<uint64_t, proto::StoredJob> unended_;
  std::map<uint64_t, Attempt> attempts_;   // Of the jobs that are running.
  std::optional<double> schedule_at_ = 0;  // When the queue next needs a look, if ever.
  std::string store_failure_;
  int64_t restarts_ = 0;
  int64_t failures_ = 0;
  bool losing_lines_ = false;
  bool closed_ = false;
};

}  // namespace reins
