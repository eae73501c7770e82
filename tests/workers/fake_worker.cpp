// reins-worker with a fake engine. It logs what tests cannot otherwise see, and misbehaves as FAKE_WORKER_DOES says.

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "base/pulse.h"
#include "tests/workers/fake_engine.h"
#include "workers/worker.h"

namespace reins {
namespace {

bool Does(std::string_view what) {
  const char* told = std::getenv("FAKE_WORKER_DOES");
  return told != nullptr && told == what;
}

// Inside the first decode step.
void Misbehave() {
  if (Does("crash") || Does("freeze")) {
    std::cerr << "about to fail\n";
    std::raise(Does("crash") ? SIGKILL : SIGSTOP);
  }
  if (Does("lose its device")) throw std::runtime_error("the device failed");
  if (Does("refuse")) throw Error("this would fail again");
  if (Does("leak")) throw InputError(std::string("the token is ") + std::getenv("HF_TOKEN"));
  for (int tenths = 0; Does("hang") || (Does("crawl") && tenths < 60); ++tenths) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (Does("crawl")) Pulse();
  }
}

std::unique_ptr<Engine> Create(const JobShapes& shapes, const JobWeights& weights, const EngineSettings& settings,
                               StopRule stop_rule, const Seat& seat, const TileReader& /*read_tiles*/) {
  for (const auto& folder : {weights.policy, weights.value, weights.teacher}) {
    if (folder && !exists(*folder)) throw InputError(folder->string() + " has no weights");
  }
  REINS_CHECK(!shapes.value || shapes.value->scalar_head);
  const char* spins = std::getenv("GOMP_SPINCOUNT");
  std::cerr << "spin count " << (spins == nullptr ? "unset" : spins) << '\n';
  if (const char* token = std::getenv("HF_TOKEN")) std::cerr << "token " << token << '\n';
  return std::make_unique<testing::FakeEngine>(
      [stop_rule = std::move(stop_rule), first = true](const GroupRequest& request, int index,
                                                       const Tokens& tokens) mutable {
        if (std::exchange(first, false)) Misbehave();
        return stop_rule(request, index, tokens);
      },
      settings, seat);
}

void AtExit() {
  std::cerr << "exit handlers ran\n";
  if (Does("hang at exit")) std::raise(SIGSTOP);
}

}  // namespace
}  // namespace reins

int main() {
  std::atexit(reins::AtExit);
  return reins::RunWorker({reins::testing::FakeEngine::Survey, reins::Create});
}
