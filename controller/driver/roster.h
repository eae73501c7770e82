#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "controller/driver/watchdog.h"
#include "controller/driver/worker_link.h"
#include "proto/agent.pb.h"

namespace reins {

// An attempt's workers as DriverOrders lists them, with a link to each and a watch over them. Links live as long as the
// roster. Thread-safe.
class Roster {
 public:
  struct Options {
    Access access;
    int32_t trainers = 1;
    Seconds heartbeat_timeout;
    Seconds stall_timeout;
  };

  // A tensor group of separate generators, which may not all be listening yet.
  struct Generators {
    int32_t first_rank = 0;
    std::vector<WorkerLink*> links;
    bool leaving = false;
  };

  // While one exists the job waits for separate generators, whose own watchdogs then judge whether it moves.
  class Waiting {
   public:
    explicit Waiting(Roster& roster) : roster_(roster) { ++roster_.waiting_; }
    ~Waiting() { --roster_.waiting_; }

   private:
    Roster& roster_;
  };

  Roster(Options options, Seconds now);

  void Obey(const proto::DriverOrders& orders);
  // Gives up the generators that have gone silent or stand still, and returns the fault of a trainer or the driver.
  std::optional<proto::Fault> Look(Seconds now, uint64_t own_pulses);
  // Sets the fields that concern generators.
  void Report(proto::DriverState& state);
  bool AskedToStop() const;
  // For how long the job has been waiting with no generator at all, as of the last look.
  Seconds Starved();
  // The last look at which the job had made progress, and was not starved.
  Seconds MovedAt();

  const std::vector<WorkerLink*>& trainers() const { return trainers_; }
  // What TrainingGroup::Usage gives: preemptions are summed, and the rest are the most of any worker.
  Metrics Usage(int64_t trainer_tensor);

  void SetGeneratorTensor(int32_t tensor);
  // The groups that are fully listed, and neither lost nor done with. Throws TransientError if the attempt has ended.
  std::vector<Generators> generators();
  // Replaces what is called when that may have changed. It may call the methods below and generators().
  void OnChange(std::function<void()> listener);
  // Both end the links of that rank's whole group, and do nothing if it is lost already.
  void GiveUp(int32_t rank, const std::string& how);
  void Retire(int32_t rank);

  // As in WorkerLink, for all.
  void Dismiss();
  void End(const std::string& reason);

 private:
  struct Generator {
    explicit Generator(const Options& options) : link(options.access, options.heartbeat_timeout, /*vital=*/false) {}

    WorkerLink link;
    bool leaving = false;
    bool lost = false;               // As the orders say.
    bool done_with = false;          // Or with one of its group.
    std::optional<std::string> how;  // It was given up.
    bool retired = false;
    std::optional<Watchdog> watchdog;  // Of the group that it is first in.
    uint64_t idle_looks = 0;
  };

  std::vector<Generators> LiveGroups();
  bool EndGroup(int32_t rank, const std::string& reason);
  bool WatchGenerators(const Generators& group, Seconds now);
  void Notify();

  const Options options_;
  std::deque<WorkerLink> trainer_links_;
  std::vector<WorkerLink*> trainers_;
  std::atomic<int> waiting_ = 0;

  std::mutex listener_mutex_;
  std::function<void()> listener_;

  std::mutex mutex_;
  std::map<int32_t, Generator> generators_;  // By rank.
  int32_t tensor_ = 0;
  std::optional<std::string> end_reason_;
  Watchdog watchdog_;
  uint64_t excused_looks_ = 0;
  std::optional<Seconds> starved_since_;
  Seconds looked_at_;
};

}  // namespace reins
