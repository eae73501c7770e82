#include "controller/worker_process.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "proto/worker_launch.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxLogLineBytes = 4096;

[[noreturn]] void Fail(const std::string& action, int error) {
  throw Error(absl::StrCat("cannot ", action, ": ", std::generic_category().message(error)));
}

// A socket's path must be short, and gRPC reads it as part of a URI.
bool SuitsASocket(const std::string& path) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || std::strchr("/._-", c) != nullptr; };
  return path.size() < sizeof(sockaddr_un::sun_path) && path.starts_with('/') && std::ranges::all_of(path, plain);
}

// Only this user may enter the new folder, which is what guards the socket.
fs::path MakePrivateSocketPath() {
  constexpr const char* kFolder = "reins-XXXXXX";
  constexpr const char* kSocket = "worker";
  std::error_code unusable;
  std::string folder = fs::temp_directory_path(unusable) / kFolder;
  if (unusable || !SuitsASocket(fs::path(folder) / kSocket)) folder = fs::path("/tmp") / kFolder;
  if (mkdtemp(folder.data()) == nullptr) Fail("make the temporary folder " + folder, errno);
  return fs::path(folder) / kSocket;
}

// By default libgomp's idle threads spin for so long that a CPU worker runs ten times slower once another program
// takes a core. It reads its settings as it is loaded, so the worker cannot change them itself.
std::vector<std::string> WorkerEnvironment() {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
  if (std::getenv("GOMP_SPINCOUNT") == nullptr && std::getenv("OMP_WAIT_POLICY") == nullptr) {
    variables.emplace_back("GOMP_SPINCOUNT=2000");
  }
  return variables;
}

std::vector<char*> NullTerminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

// Returns an errno value, or 0.
int Spawn(std::vector<std::string> command, int lifeline, int log, pid_t& pid) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, lifeline, kLifelineDescriptor);
  posix_spawn_file_actions_adddup2(&files, log, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, kLastWordsDescriptor);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, kLastWordsDescriptor + 1);

  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&blocked, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  std::vector<std::string> environment = WorkerEnvironment();
  const int error = posix_spawn(&pid, command[0].c_str(), &files, &attributes, NullTerminated(command).data(),
                                NullTerminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

std::string DescribeEnd(int status) {
  if (!WIFSIGNALED(status)) return absl::StrCat("exited with status ", WEXITSTATUS(status));
  const int signal = WTERMSIG(status);
  const char* name = sigabbrev_np(signal);
  if (name == nullptr) return absl::StrCat("was killed by signal ", signal);
  return absl::StrCat("was killed by SIG", name,
                      signal == SIGKILL ? ", which is also how the system ends a process when memory runs out" : "");
}

}  // namespace

WorkerProcess::Connection::Connection() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) Fail("connect to a new worker", errno);
  ours = ends[0];
  theirs = ends[1];
}

WorkerProcess::Connection::~Connection() {
  close(ours);
  close(theirs);
}

WorkerProcess::WorkerProcess(const fs::path& program, Seconds heartbeat_timeout) : socket_(MakePrivateSocketPath()) {
  const int error =
      Spawn({program, socket_, absl::StrCat(heartbeat_timeout.count())}, lifeline_.theirs, log_.theirs, pid_);
  if (error != 0) {
    RemoveSocketAndFolder(socket_);
    Fail("start " + program.string(), error);
  }
}

WorkerProcess::~WorkerProcess() {
  if (!reaped_) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  RemoveSocketAndFolder(socket_);
}

std::string WorkerProcess::Address() const { return SocketAddress(socket_); }

WorkerProcess::News WorkerProcess::TakeNews(std::chrono::milliseconds patience) {
  std::array<pollfd, 2> sources{{{.fd = lifeline_.ours, .events = POLLIN}, {.fd = log_.ours, .events = POLLIN}}};
  poll(sources.data(), sources.size(), static_cast<int>(patience.count()));

  News news;
  char byte = 0;
  news.began_listening = recv(lifeline_.ours, &byte, 1, MSG_DONTWAIT) == 1;
  // Before the log is read, so that a dead worker's last lines are in it.
  int status = 0;
  reaped_ = waitpid(pid_, &status, WNOHANG) != 0;
  ReadLog(news.log_lines);
  if (reaped_) {
    if (!unfinished_line_.empty()) news.log_lines.push_back(unfinished_line_);
    news.ended = DescribeEnd(status);
  }
  return news;
}

void WorkerProcess::ReadLog(std::vector<std::string>& lines) {
  int waiting = 0;
  ioctl(log_.ours, FIONREAD, &waiting);
  if (waiting <= 0) return;
  std::string text(waiting, '\0');
  text.resize(std::max<ssize_t>(0, recv(log_.ours, text.data(), text.size(), MSG_DONTWAIT)));
  for (const char c : text) {
    if (c == '\n') {
      lines.push_back(std::exchange(unfinished_line_, {}));
    } else if (unfinished_line_.size() < kMaxLogLineBytes) {
      unfinished_line_ += c;
    }
  }
}

}  // namespace reins
