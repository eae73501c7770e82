#pragma once

#include <filesystem>
#include <memory>

namespace grpc {
class Service;
}

namespace reins {

// The Agent service of proto/agent.proto, which starts `worker_program` on this node.
std::unique_ptr<grpc::Service> MakeAgent(std::filesystem::path worker_program);

}  // namespace reins
