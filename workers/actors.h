#pragma once

#include <memory>
#include <vector>

#include "workers/engine_thread.h"

namespace grpc {
class Service;
}

namespace reins {

// The generation, weights and training services of proto/worker.proto, all on one engine, which must outlive them.
std::vector<std::unique_ptr<grpc::Service>> MakeActors(EngineThread& engine);

}  // namespace reins
