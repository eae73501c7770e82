#pragma once

// A Python interpreter under bubblewrap. docs/reference/environments.md says what its code can and cannot do.

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/descriptor.h"
#include "spec/config/env_config.h"

namespace reins {

extern const char* const kInterpreterScript;  // interpreter.py

// What all sandboxes of one environment share.
struct SandboxPlan {
  // Asks the configured Python where its files are. Throws Error if it cannot say.
  explicit SandboxPlan(CodeEnvConfig settings);

  CodeEnvConfig config;
  std::vector<std::string> command;
};

struct Execution {
  enum class Ending : uint8_t {
    kFinished,   // With a statement or an exception.
    kEvaluated,  // With an expression.
    kLost,       // The interpreter exited or passed a limit, and is of no further use.
  };

  Ending ending = Ending::kLost;
  std::string output;  // UTF-8: what was printed, cut to max_output_bytes, and then any reason for the loss.
};

// It runs only during Run, and is killed with this object, the thread that made it, or the process. One thread at a
// time may use it.
class Sandbox {
 public:
  // Throws Error, with what bubblewrap said, if it cannot start. Setting `closing` cuts any wait short. Both arguments
  // must outlive it.
  Sandbox(const SandboxPlan& plan, const std::atomic<bool>& closing);
  ~Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  // Nothing that the code does makes it throw.
  Execution Run(const std::string& code);

  // Bytes of memory that its variables and files take.
  int64_t Footprint() const;

 private:
  Execution Exchange(std::string_view request, Seconds timeout);
  void Signal(int signal) const;
  void End();

  const CodeEnvConfig& config_;
  const std::atomic<bool>& closing_;
  Descriptor channel_;
  pid_t bubblewrap_ = 0;
  pid_t interpreter_ = 0;  // Its child.
};

}  // namespace reins
