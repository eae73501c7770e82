#pragma once

// Starts other programs.

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace reins {

// These throw Error. No program inherits either end, unless its Program::descriptors has it.
struct Pipe {
  Pipe();

  Descriptor reader;
  Descriptor writer;
};

struct SocketPair {
  explicit SocketPair(int type);

  Descriptor ours;
  Descriptor theirs;
};

// In Program::descriptors.
inline constexpr int kDevNull = -1;

struct Program {
  std::vector<std::string> command;    // A first word with no slash is looked for on this process's PATH.
  std::vector<std::string> variables;  // NAME=VALUE. It has no others.
  std::vector<int> descriptors;        // Those of ours that become its 0, 1, 2 and so on. It has no others.
  std::filesystem::path folder;        // Empty for this process's.
  bool blocks_stop_signals = false;    // SIGINT, SIGTERM and SIGHUP. No other signal is blocked.
  // It then has no terminal to prompt on, and signals to this process's group pass it by.
  bool own_session = false;
};

// The caller must wait for the process. Throws std::system_error if the program cannot be started.
pid_t Spawn(const Program& program);

// "exited with status 3" or "was killed by SIGSEGV", for a status from waitpid.
std::string DescribeExit(int status);

// A program in a session of its own, and all that it starts, daemons included. They are killed when the program
// exits, when this object goes, and when this process dies, even of SIGKILL. One thread at a time may use it.
class ProcessTree {
 public:
  // Throws as Spawn does.
  explicit ProcessTree(Program program);
  ~ProcessTree();
  ProcessTree(const ProcessTree&) = delete;
  ProcessTree& operator=(const ProcessTree&) = delete;

  pid_t pid() const { return pid_; }
  // For poll: readable once all of them are gone.
  int ended() const { return lifeline_.get(); }

  // Does not wait.
  void Kill() const;
  // Waits until all of them are gone, and returns the program's status, as waitpid gives it.
  int Wait();

 private:
  Descriptor lifeline_;
  pid_t keeper_ = 0;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

}  // namespace reins
