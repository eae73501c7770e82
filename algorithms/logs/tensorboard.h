#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include "spec/training.h"

namespace reins {

// A new TensorBoard event file of scalars, in `folder`, which is made if need be. A write that fails throws Error.
// LogFolder keeps one in <exp_NNN>/tensorboard when logger.tensorboard_enabled is set.
class TensorBoardLog {
 public:
  explicit TensorBoardLog(const std::filesystem::path& folder);

  // Readers see the step once this returns.
  void Add(int64_t step, const Metrics& metrics);

 private:
  void Write(const std::string& event);

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace reins
