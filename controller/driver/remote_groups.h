#pragma once

#include <functional>
#include <memory>
#include <string>

#include "algorithms/groups.h"
#include "controller/driver/roster.h"
#include "data/models/model.h"
#include "spec/config/job_config.h"

namespace reins {

class RemoteTraining;
class ReplicaPool;
class SeparateGeneration;
class RemoteTeam;

// Waits for the trainers to start, and throws the InputError that RemoteGroups would if their devices are too small for
// the job. It needs no weights.
void RequireDevicesThatFit(Roster& roster, const JobConfig& job, const Model& model);

// A job's groups, over gRPC to the workers that host their actors.
class RemoteGroups {
 public:
  // Chooses the layout, and has the workers load the models, whose weights must be on disk by now. The roster must
  // outlive it. Any thread calls `on_first_token`, once, when a worker's first decode step has returned.
  RemoteGroups(Roster& roster, const JobConfig& job, const Model& model, const std::function<void()>& on_first_token);
  ~RemoteGroups();

  Groups View() const;

  // These two are for people, and of the first trainer.
  const std::string& device() const { return device_; }
  const std::string& memory_plan() const { return memory_plan_; }

 private:
  void AddRoles(Roster& roster, const JobConfig& job, const Model& model, const JobLayout& layout);

  std::string device_;
  std::string memory_plan_;
  // The team's threads use the pool, so they must end first.
  std::unique_ptr<ReplicaPool> colocated_;
  std::unique_ptr<RemoteTeam> trainers_;
  // Null if the job has no use for them.
  std::unique_ptr<SeparateGeneration> separate_;
  std::unique_ptr<RemoteTraining> policy_, reference_, value_, reward_;
  bool generates_;
};

}  // namespace reins
