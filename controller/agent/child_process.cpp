#include "controller/agent/child_process.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "proto/lifeline.h"

namespace reins {
namespace {

constexpr size_t kMaxLogLineBytes = 64 << 10;

[[noreturn]] void Fail(const std::string& action, int error) {
  throw Error(absl::StrCat("cannot ", action, ": ", std::generic_category().message(error)));
}

std::vector<char*> NullTerminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

// Returns an errno value, or 0.
int Spawn(ChildProcess::Start& start, int lifeline, int log, int launch, pid_t& pid) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, lifeline, kLifelineDescriptor);
  posix_spawn_file_actions_adddup2(&files, log, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, launch, kLaunchDescriptor);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, kLastWordsDescriptor);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, kLaunchDescriptor + 1);
  posix_spawn_file_actions_addchdir_np(&files, start.folder.c_str());

  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&blocked, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  const int error = posix_spawn(&pid, start.command[0].c_str(), &files, &attributes,
                                NullTerminated(start.command).data(), NullTerminated(start.variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

ChildProcess::Connection::Connection(int type) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) Fail("connect to a new process", errno);
  ours = ends[0];
  theirs = ends[1];
}

ChildProcess::Connection::~Connection() {
  close(ours);
  close(theirs);
}

ChildProcess::ChildProcess(Start start) : lifeline_(SOCK_SEQPACKET), log_(SOCK_STREAM) {
  // The orders of a job with thousands of workers are one packet, and too large for the default.
  constexpr int kLargestPacket = 1 << 20;
  setsockopt(lifeline_.ours, SOL_SOCKET, SO_SNDBUF, &kLargestPacket, sizeof(kLargestPacket));
  const int launch = memfd_create("launch", MFD_CLOEXEC);
  const absl::Cleanup close_launch = [&] { close(launch); };
  if (pwrite(launch, start.launch.data(), start.launch.size(), 0) != std::ssize(start.launch)) {
    Fail("write to memory", errno);
  }
  if (const int error = Spawn(start, lifeline_.theirs, log_.theirs, launch, pid_); error != 0) {
    Fail(absl::StrCat("start ", start.command[0], " in ", start.folder.string()), error);
  }
}

ChildProcess::~ChildProcess() {
  if (ended()) return;
  Kill();
  waitpid(pid_, nullptr, 0);
}

void ChildProcess::AddSources(std::vector<pollfd>& sources) const {
  if (ended()) return;
  for (const int socket : {lifeline_.ours, log_.ours}) sources.push_back({.fd = socket, .events = POLLIN});
}

std::vector<std::string> ChildProcess::Look() {
  std::vector<std::string> lines;
  if (ended()) return lines;
  // Before the log is read, so that a dead process's last lines are in it.
  if (int status = 0; waitpid(pid_, &status, WNOHANG | WUNTRACED | WCONTINUED) != 0) {
    stopped_ = WIFSTOPPED(status);
    if (!stopped_ && !WIFCONTINUED(status)) status_ = status;
  }

  int waiting = 0;
  ioctl(log_.ours, FIONREAD, &waiting);
  std::string text(waiting, '\0');
  if (waiting > 0) text.resize(std::max<ssize_t>(0, recv(log_.ours, text.data(), text.size(), MSG_DONTWAIT)));
  for (const char c : text) {
    if (c == '\n') {
      lines.push_back(std::exchange(unfinished_line_, {}));
    } else if (unfinished_line_.size() < kMaxLogLineBytes) {
      unfinished_line_ += c;
    }
  }
  if (ended() && !unfinished_line_.empty()) lines.push_back(unfinished_line_);
  return lines;
}

std::optional<std::string> ChildProcess::Failure() const {
  const int status = status_.value_or(0);
  if (status == 0) return std::nullopt;
  if (!WIFSIGNALED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  const char* name = sigabbrev_np(signal);
  if (name == nullptr) return absl::StrCat("was killed by signal ", signal);
  return absl::StrCat("was killed by SIG", name,
                      signal == SIGKILL ? ", which is also how the system ends a process when memory runs out" : "");
}

void ChildProcess::Kill() const {
  if (!ended()) kill(pid_, SIGKILL);
}

}  // namespace reins
