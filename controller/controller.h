#pragma once

#include <memory>

#include "controller/worker_link.h"

namespace grpc {
class Service;
}

namespace reins {

// The Jobs service of proto/job.proto, which starts each job at once, on `node`. Destroying it cancels them.
std::unique_ptr<grpc::Service> MakeController(Node node);

}  // namespace reins
