#include "controller/agent/child_process.h"

#include <absl/strings/str_cat.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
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

}  // namespace

ChildProcess::ChildProcess(Start start) : lifeline_(SOCK_SEQPACKET), log_(SOCK_STREAM) {
  // The orders of a job with thousands of workers are one packet, and too large for the default.
  constexpr int kLargestPacket = 1 << 20;
  setsockopt(lifeline_.ours.get(), SOL_SOCKET, SO_SNDBUF, &kLargestPacket, sizeof(kLargestPacket));
  const Descriptor launch(memfd_create("launch", MFD_CLOEXEC));
  if (pwrite(launch.get(), start.launch.data(), start.launch.size(), 0) != std::ssize(start.launch)) {
    Fail("write to memory", errno);
  }
  static_assert(kLifelineDescriptor == 0 && kLastWordsDescriptor == 3 && kLaunchDescriptor == 4);
  const int log = log_.theirs.get();
  try {
    pid_ = Spawn({.command = start.command,
                  .variables = std::move(start.variables),
                  .descriptors = {lifeline_.theirs.get(), log, log, STDERR_FILENO, launch.get()},
                  .folder = start.folder,
                  .blocks_stop_signals = true});
  } catch (const std::system_error& error) {
    Fail(absl::StrCat("start ", start.command[0], " in ", start.folder.string()), error.code().value());
  }
}

ChildProcess::~ChildProcess() {
  if (ended()) return;
  Kill();
  waitpid(pid_, nullptr, 0);
}

void ChildProcess::AddSources(std::vector<pollfd>& sources) const {
  if (ended()) return;
  for (const int socket : {lifeline_.ours.get(), log_.ours.get()}) sources.push_back({.fd = socket, .events = POLLIN});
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
  ioctl(log_.ours.get(), FIONREAD, &waiting);
  std::string text(waiting, '\0');
  if (waiting > 0) text.resize(std::max<ssize_t>(0, recv(log_.ours.get(), text.data(), text.size(), MSG_DONTWAIT)));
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
  return status_.value_or(0) == 0 ? std::nullopt : std::optional(DescribeExit(*status_));
}

void ChildProcess::Kill() const {
  if (!ended()) kill(pid_, SIGKILL);
}

}  // namespace reins
