#include "engine/engine.h"
#include "workers/worker.h"

int main(int argc, char** argv) { return reins::RunWorker(argc, argv, reins::Engine::Create); }
