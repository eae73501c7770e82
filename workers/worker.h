#pragma once

#include <functional>

#include "engine/engine.h"

namespace reins {

using EngineFactory = std::function<decltype(Engine::Create)>;

// The whole of a worker process, as proto/worker_launch.h describes it. Serves until the agent kills it, or until it
// loses its controller and exits. Returns an exit status only if it could not start.
int RunWorker(int argc, char** argv, const EngineFactory& create_engine);

}  // namespace reins
