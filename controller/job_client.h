#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "algorithms/job.h"
#include "controller/job_event.h"

namespace grpc {
class ChannelInterface;
}

namespace reins {

// The calls of proto/job.proto, as the command line makes them. Thread-safe. Failures throw InputError or Error.
class JobClient {
 public:
  explicit JobClient(std::shared_ptr<grpc::ChannelInterface> controller) : controller_(std::move(controller)) {}

  // The job's save deadline counts from `since_launch` ago.
  uint64_t Submit(const JobConfig& config, Seconds since_launch = {}) const;
  // Passes on every event of the job until it ends. If the job fails, throws what made it fail.
  JobResult Watch(uint64_t job, const std::function<void(const JobEvent&)>& on_event) const;
  void Stop(uint64_t job) const;
  void Cancel(uint64_t job) const;

 private:
  std::shared_ptr<grpc::ChannelInterface> controller_;
};

}  // namespace reins
