#include <cstdio>
#include <string_view>

#include "engine/engine.h"
#include "workers/worker.h"

int main(int argc, char** argv) {
  if (argc > 1 && (argv[1] == std::string_view("--help") || argv[1] == std::string_view("-h"))) {
    std::puts(
        "Does a job's work on one device. `reins run` and `reins agent` start it, so it has no options,\n"
        "and must stay beside reins.\n\nExamples:\n  reins run quickstart");
    return 0;
  }
  return reins::RunWorker({reins::Engine::Survey, reins::Engine::Create});
}
