#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace reins {

// A child reins-worker, started as proto/worker_launch.h describes. The destructor kills it, unless it has
// exited, waits for it, and removes its socket.
class WorkerProcess {
 public:
  struct News {
    bool began_listening = false;
    std::vector<std::string> log_lines;
    std::optional<std::string> ended;  // Such as "was killed by SIGKILL". There is no news after this.
  };

  // Throws Error if the program cannot be started.
  WorkerProcess(const std::filesystem::path& program, Seconds heartbeat_timeout);
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  pid_t pid() const { return pid_; }
  std::string Address() const;

  // Waits at most `patience` for there to be some.
  News TakeNews(std::chrono::milliseconds patience);

 private:
  // Two connected sockets, one for each process.
  struct Connection {
    Connection();
    ~Connection();
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;

    int ours = -1;
    int theirs = -1;
  };

  void ReadLog(std::vector<std::string>& lines);

  Connection lifeline_;
  Connection log_;
  std::filesystem::path socket_;
  pid_t pid_ = 0;
  bool reaped_ = false;
  std::string unfinished_line_;
};

}  // namespace reins
