#pragma once

#include <functional>

#include "engine/engine.h"

namespace reins {

struct EngineFactory {
  std::function<decltype(Engine::Survey)> survey;
  std::function<decltype(Engine::Create)> create;
};

// The whole of a worker process, as proto/lifeline.h describes it. Returns an exit status once its
// driver dismisses it, or if it could not start. One that loses its controller exits at once, without returning.
int RunWorker(const EngineFactory& engines);

}  // namespace reins
