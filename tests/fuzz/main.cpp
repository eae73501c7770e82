// reins-fuzz --target=NAME [LIBFUZZER_OPTION...] [CORPUS_OR_INPUT...]

#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "tests/fuzz/targets.h"

namespace {

reins::fuzz::Target target = nullptr;

}  // namespace

// libFuzzer passes over options that begin with two dashes.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  for (const auto& [name, run] : reins::fuzz::Targets()) {
    if (*argc > 1 && (*argv)[1] == "--target=" + name) target = run;
  }
  if (target == nullptr) {
    std::cerr << "The first argument must be one of:\n";
    for (const auto& [name, run] : reins::fuzz::Targets()) std::cerr << "  --target=" << name << '\n';
    std::exit(2);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
