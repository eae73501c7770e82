#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "base/clock.h"
#include "controller/agent/agent.h"
#include "controller/client/job_client.h"

namespace reins {

class ControllerServer;
struct JobConfig;

// A controller and an agent inside this process, which no other process can reach, with just the devices that `config`
// asks for. Once the destructor has returned, their jobs have ended and their processes are gone.
class PrivateCluster {
 public:
  // Throws InputError if this machine does not have them. See Devices::SharedGpus.
  PrivateCluster(const JobConfig& config, const Programs& programs, Seconds heartbeat_timeout, bool share_gpus = false);
  ~PrivateCluster();

  JobClient Client() const { return JobClient(channel_); }

 private:
  std::unique_ptr<ControllerServer> controller_;
  std::shared_ptr<ControllerChannel> channel_;
  std::atomic<Departure> departure_ = Departure::kStay;
  std::thread agent_;
};

}  // namespace reins
