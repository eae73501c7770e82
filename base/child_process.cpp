#include "base/child_process.h"

#include <absl/strings/str_cat.h>
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <charconv>
#include <csignal>
#include <cstring>
#include <system_error>

#include "base/error.h"

namespace reins {
namespace {

[[noreturn]] void FailToConnect() {
  throw Error("cannot connect to a new process: " + std::generic_category().message(errno));
}

[[noreturn]] void FailToStart(const Program& program, int error) {
  throw std::system_error(error, std::generic_category(), "cannot start " + program.command[0]);
}

std::vector<char*> NullTerminated(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = const_cast<char*>(words[i].c_str());
  return pointers;
}

// All that a start needs, so that Start allocates nothing. The program must outlive it.
class Starter {
 public:
  explicit Starter(const Program& program)
      : command_(NullTerminated(program.command)), variables_(NullTerminated(program.variables)) {
    posix_spawn_file_actions_init(&files_);
    const auto count = static_cast<int>(program.descriptors.size());
    for (int target = 0; target < count; ++target) {
      if (const int source = program.descriptors[target]; source == kDevNull) {
        posix_spawn_file_actions_addopen(&files_, target, "/dev/null", O_RDWR, 0);
      } else {
        // Out of the way of the targets, one of which may have the number of a later source.
        const int copy = copies_.emplace_back(fcntl(source, F_DUPFD_CLOEXEC, count)).get();
        if (copy < 0) error_ = errno;
        posix_spawn_file_actions_adddup2(&files_, copy, target);
      }
    }
    posix_spawn_file_actions_addclosefrom_np(&files_, count);
    if (!program.folder.empty()) posix_spawn_file_actions_addchdir_np(&files_, program.folder.c_str());

    sigset_t signals;
    sigemptyset(&signals);
    if (program.blocks_stop_signals) {
      for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
    }
    posix_spawnattr_init(&attributes_);
    posix_spawnattr_setsigmask(&attributes_, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes_, &signals);
    const int session = program.own_session ? POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF : 0;
    posix_spawnattr_setflags(&attributes_, POSIX_SPAWN_SETSIGMASK | session);
  }

  ~Starter() {
    posix_spawnattr_destroy(&attributes_);
    posix_spawn_file_actions_destroy(&files_);
  }

  Starter(const Starter&) = delete;
  Starter& operator=(const Starter&) = delete;

  // The process, or an errno value negated.
  pid_t Start() const {
    if (error_ != 0) return -error_;
    pid_t pid = 0;
    const int error = posix_spawnp(&pid, command_[0], &files_, &attributes_, command_.data(), variables_.data());
    return error == 0 ? pid : -error;
  }

 private:
  std::vector<char*> command_;
  std::vector<char*> variables_;
  std::vector<Descriptor> copies_;
  int error_ = 0;
  posix_spawn_file_actions_t files_{};
  posix_spawnattr_t attributes_{};
};

// A keeper is a fork of this process that starts the program, and adopts each orphan below it. The threads that held
// locks did not come along, so it makes only system calls.

void KillChildren() {
  const Descriptor processes(open("/proc", O_RDONLY | O_DIRECTORY));
  alignas(dirent64) std::array<char, 8192> entries{};
  for (ssize_t size = 0; (size = getdents64(processes.get(), entries.data(), entries.size())) > 0;) {
    for (ssize_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      at += entry->d_reclen;
      pid_t pid = 0;
      std::from_chars(entry->d_name, entry->d_name + std::strlen(entry->d_name), pid);
      siginfo_t child{};
      if (pid > 0 && waitid(P_PID, pid, &child, WEXITED | WNOHANG | WNOWAIT) == 0) kill(pid, SIGKILL);
    }
  }
}

// It is left unreaped, so that no other process can take the number of its group.
bool HasExited(pid_t program) {
  for (siginfo_t child{}; waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && child.si_pid != 0; child = {}) {
    if (child.si_pid == program) return true;
    waitpid(child.si_pid, nullptr, 0);
  }
  return false;
}

[[noreturn]] void Keep(const Starter& starter, int lifeline) {
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  signal(SIGCHLD, SIG_DFL);
  setsid();
  prctl(PR_SET_NAME, "keeper");
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t program = starter.Start();
  dup2(lifeline, STDIN_FILENO);
  closefrom(STDIN_FILENO + 1);
  send(STDIN_FILENO, &program, sizeof(program), MSG_NOSIGNAL);
  if (program < 0) _exit(0);

  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  std::array<pollfd, 2> sources{
      {{.fd = STDIN_FILENO, .events = POLLIN}, {.fd = signalfd(-1, &signals, SFD_NONBLOCK), .events = POLLIN}}};
  while (sources[0].revents == 0 && !HasExited(program)) {
    poll(sources.data(), sources.size(), -1);
    for (signalfd_siginfo told{}; read(sources[1].fd, &told, sizeof(told)) > 0;) continue;
  }
  kill(-program, SIGKILL);
  int status = 0;
  waitpid(program, &status, 0);
  for (pid_t reaped = 0; (reaped = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (reaped > 0) continue;
    KillChildren();
    waitpid(-1, nullptr, 0);
  }
  send(STDIN_FILENO, &status, sizeof(status), MSG_NOSIGNAL);
  _exit(0);
}

std::optional<int> Receive(const Descriptor& socket) {
  int value = 0;
  const bool whole = TEMP_FAILURE_RETRY(recv(socket.get(), &value, sizeof(value), MSG_WAITALL)) == sizeof(value);
  return whole ? std::optional(value) : std::nullopt;
}

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) FailToConnect();
  reader = Descriptor(ends[0]);
  writer = Descriptor(ends[1]);
}

SocketPair::SocketPair(int type) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) FailToConnect();
  ours = Descriptor(ends[0]);
  theirs = Descriptor(ends[1]);
}

pid_t Spawn(const Program& program) {
  const pid_t pid = Starter(program).Start();
  if (pid < 0) FailToStart(program, -pid);
  return pid;
}

std::string DescribeExit(int status) {
  if (!WIFSIGNALED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  const char* name = sigabbrev_np(signal);
  if (name == nullptr) return absl::StrCat("was killed by signal ", signal);
  return absl::StrCat("was killed by SIG", name,
                      signal == SIGKILL ? ", which is also how the system ends a process when memory runs out" : "");
}

ProcessTree::ProcessTree(Program program) {
  program.own_session = true;
  SocketPair lifeline(SOCK_STREAM);
  const Starter starter(program);
  keeper_ = _Fork();  // Unlike fork, it runs no library's handlers.
  if (keeper_ < 0) FailToStart(program, errno);
  if (keeper_ == 0) Keep(starter, lifeline.theirs.get());
  lifeline.theirs.Close();
  lifeline_ = std::move(lifeline.ours);
  pid_ = Receive(lifeline_).value_or(-ECHILD);
  if (pid_ > 0) return;
  TEMP_FAILURE_RETRY(waitpid(keeper_, nullptr, 0));
  FailToStart(program, -pid_);
}

ProcessTree::~ProcessTree() {
  Kill();
  Wait();
}

void ProcessTree::Kill() const { shutdown(lifeline_.get(), SHUT_WR); }

int ProcessTree::Wait() {
  if (status_) return *status_;
  status_ = Receive(lifeline_);
  if (!status_) {  // Someone has killed the keeper.
    kill(-pid_, SIGKILL);
    status_ = W_EXITCODE(0, SIGKILL);
  }
  TEMP_FAILURE_RETRY(waitpid(keeper_, nullptr, 0));
  return *status_;
}

}  // namespace reins
