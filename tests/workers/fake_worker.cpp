// reins-worker with a fake engine. It logs what tests cannot otherwise see.

#include <cstdlib>

#include "tests/workers/fake_engine.h"
#include "workers/worker.h"

namespace reins {
namespace {

std::unique_ptr<Engine> Create(const JobShapes& shapes, const JobWeights& weights, const EngineSettings&,
                               StopRule stop_rule) {
  for (const auto& folder : {weights.policy, weights.value, weights.teacher}) {
    if (folder && !exists(*folder)) throw InputError(folder->string() + " has no weights");
  }
  REINS_CHECK(!shapes.value || shapes.value->scalar_head);
  const char* spins = std::getenv("GOMP_SPINCOUNT");
  std::cerr << "spin count " << (spins == nullptr ? "unset" : spins) << '\n';
  return std::make_unique<testing::FakeEngine>(std::move(stop_rule));
}

void AtExit() {
  std::cerr << "exit handlers ran\n";
  if (std::getenv("FAKE_WORKER_HANGS_AT_EXIT") != nullptr) std::raise(SIGSTOP);
}

}  // namespace
}  // namespace reins

int main() {
  std::atexit(reins::AtExit);
  return reins::RunWorker(reins::Create);
}
