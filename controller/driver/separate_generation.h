#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "controller/driver/replica_pool.h"
#include "controller/driver/roster.h"
#include "spec/parallel.h"

namespace reins {

// Generation on workers of its own, whose tensor groups come and go as the roster says. Each group has a thread here
// that loads it, brings it the policy's weights when it lacks them, and sees it off. A group that fails by accident
// costs only its unfinished requests, which go to the others; with none left, they wait for a new one.
class SeparateGeneration final : public GenerationGroup {
 public:
  struct Options {
    ParallelLayout policy;
    bool must_repeat = true;
    bool in_flight_updates = false;
    // Has a group load its engines, and returns their decode rows.
    std::function<int64_t(RemoteTeam& team, const std::string& name)> load;
    std::function<void()> on_first_token;
  };

  // Starts to load the groups that are listed. The roster must outlive it.
  SeparateGeneration(Roster& roster, Options options);
  ~SeparateGeneration() override;

  // Waits until each of them is loaded or lost. From then on, a group that refuses the job is only given up.
  void AwaitLoaded();

  void Submit(const std::vector<GroupRequest>& requests) override;
  void Continue(std::vector<NextTurn> turns) override;
  std::vector<GeneratedGroup> TakeFinished(Seconds patience) override;
  void Interrupt() override { pool_.Interrupt(); }
  // Waits for the groups that can take the weights now. One that must first finish its responses and conversations
  // takes them when it has, while the trainers go on.
  void UpdateWeights() override;

  // Makes a change to the policy, once no weights are on their way. `change` returns the new weight version.
  void ChangeWeights(const std::function<int32_t()>& change);

 private:
  struct Group;

  void FollowRoster();
  void Live(Group& group);
  void Serve(Group& group);
  void Transfer(Group& group, int32_t weight_version);
  void SeeOff(Group& group);
  bool WantsWeights(const Group& group);
  void Fail(const std::exception_ptr& error);
  void Wake();
  void Await(std::unique_lock<std::mutex>& lock, const std::function<bool(const Group&)>& is_ready);

  Roster& roster_;
  const Options options_;
  ReplicaPool pool_;
  CallSet drops_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int32_t, std::unique_ptr<Group>> groups_;  // By first rank.
  int64_t edition_ = 0;                               // Of the policy: how often it has changed.
  int64_t required_edition_ = -1;                     // As of the last update.
  int32_t weight_version_ = 0;
  bool started_ = false;
  bool updating_ = false;
  bool changing_ = false;
  bool closing_ = false;
  std::exception_ptr failure_;
};

}  // namespace reins
