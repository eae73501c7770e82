#include "controller/private_cluster.h"

#include <grpcpp/impl/service_type.h>

#include "controller/agent.h"
#include "controller/controller.h"
#include "proto/rpc.h"

namespace reins {

PrivateCluster::PrivateCluster(const std::filesystem::path& worker_program, Seconds heartbeat_timeout)
    : agent_(MakeAgent(worker_program)),
      agent_server_(std::make_unique<RpcServer>(std::vector{agent_.get()}, std::nullopt)),
      controller_(MakeController({agent_server_->InProcessChannel(), heartbeat_timeout})),
      controller_server_(std::make_unique<RpcServer>(std::vector{controller_.get()}, std::nullopt)) {}

PrivateCluster::~PrivateCluster() = default;

JobClient PrivateCluster::Client() const { return JobClient(controller_server_->InProcessChannel()); }

}  // namespace reins
