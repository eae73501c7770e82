// reins-worker with a fake engine.

#include "tests/workers/fake_engine.h"
#include "workers/worker.h"

int main(int argc, char** argv) {
  return reins::RunWorker(argc, argv, [](const auto&, const auto& weights, const auto&, reins::StopRule stop_rule) {
    if (weights && !exists(*weights)) throw reins::InputError(weights->string() + " has no weights");
    return std::make_unique<reins::testing::FakeEngine>(std::move(stop_rule));
  });
}
