#pragma once

#include <poll.h>
#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/child_process.h"

namespace reins {

// A driver or worker, started as proto/lifeline.h describes. The destructor kills it, unless it has exited, and waits.
class ChildProcess {
 public:
  struct Start {
    std::vector<std::string> command;
    std::vector<std::string> variables;  // NAME=VALUE. It has no others.
    std::filesystem::path folder;
    std::string launch;
  };

  // Throws Error if the program cannot be started.
  explicit ChildProcess(Start start);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  pid_t pid() const { return pid_; }
  int lifeline() const { return lifeline_.ours.get(); }
  // What to poll for news.
  void AddSources(std::vector<pollfd>& sources) const;

  // Brings the three below up to date, and returns the new lines of its log. It never waits.
  std::vector<std::string> Look();
  bool stopped() const { return stopped_; }
  bool ended() const { return status_.has_value(); }
  std::optional<std::string> Failure() const;  // Such as "was killed by SIGKILL". None for exit status 0.

  void Kill() const;

 private:
  SocketPair lifeline_;
  SocketPair log_;
  pid_t pid_ = 0;
  bool stopped_ = false;
  std::optional<int> status_;
  std::string unfinished_line_;
};

}  // namespace reins
