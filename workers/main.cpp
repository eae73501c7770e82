#include "engine/engine.h"
#include "workers/worker.h"

int main() { return reins::RunWorker({reins::Engine::Survey, reins::Engine::Create}); }
