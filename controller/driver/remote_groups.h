#pragma once

#include <functional>
#include <memory>
#include <string>

#include "algorithms/groups.h"
#include "controller/driver/worker_link.h"
#include "data/models/model.h"
#include "spec/config/job_config.h"

namespace reins {

// A job's groups, over gRPC to the worker that hosts their actors. The link must outlive them.
struct RemoteGroups {
  std::string device;
  std::string memory_plan;  // For people.
  std::unique_ptr<TrainingGroup> policy;
  // Null if the job has no use for them.
  std::unique_ptr<GenerationGroup> generation;
  std::unique_ptr<ScoringGroup> reference;
  std::unique_ptr<TrainingGroup> value;

  Groups View() const { return {policy.get(), generation.get(), reference.get(), value.get()}; }
};

// Has the worker load the models, whose weights must be on disk by now. GenerationGroup::Next calls `on_first_token`
// once, when it learns that the worker's first decode step has returned.
RemoteGroups LoadGroups(WorkerLink& link, const JobConfig& job, const Model& model,
                        std::function<void()> on_first_token);

}  // namespace reins
