// Prints the folder of a model, downloading it first. tests/integration/test_hub.py drives the hub client through it.

#include <atomic>
#include <csignal>
#include <iostream>

#include "base/error.h"
#include "data/models/model.h"

namespace {

std::atomic<bool> stop = false;

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: fetch_model NAME [--weights]\n";
    return 2;
  }
  std::signal(SIGTERM, [](int /*signal*/) { stop = true; });
  try {
    const auto files = argc > 2 ? reins::ModelFiles::kWithWeights : reins::ModelFiles::kWithoutWeights;
    std::cout << reins::ResolveModelFolder(argv[1], files, &stop).string() << "\n";
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return dynamic_cast<const reins::InputError*>(&error) == nullptr ? 1 : 2;
  }
}
