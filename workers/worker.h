#pragma once

#include <functional>

#include "engine/engine.h"

namespace reins {

using EngineFactory = std::function<decltype(Engine::Create)>;

// The whole of a worker process, as proto/lifeline.h describes it. Returns an exit status once its
// driver dismisses it, or if it could not start. One that loses its controller exits at once, without returning.
int RunWorker(const EngineFactory& create_engine);

}  // namespace reins
