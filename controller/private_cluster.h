#pragma once

#include <filesystem>
#include <memory>

#include "base/clock.h"
#include "controller/job_client.h"

namespace grpc {
class Service;
}

namespace reins {

class RpcServer;

// A controller and one agent inside this process, which no other process can reach. Once the destructor has
// returned, their jobs have ended and their workers are gone.
class PrivateCluster {
 public:
  PrivateCluster(const std::filesystem::path& worker_program, Seconds heartbeat_timeout);
  ~PrivateCluster();

  JobClient Client() const;

 private:
  std::unique_ptr<grpc::Service> agent_;
  std::unique_ptr<RpcServer> agent_server_;
  std::unique_ptr<grpc::Service> controller_;
  std::unique_ptr<RpcServer> controller_server_;
};

}  // namespace reins
