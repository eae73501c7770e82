#include "environments/code/sandbox.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

#include "base/child_process.h"
#include "base/error.h"
#include "environments/code/system_calls.h"

namespace reins {
namespace {

constexpr int64_t kMib = 1 << 20;
constexpr Seconds kStartTimeout{60};
constexpr int kLookMilliseconds = 50;
constexpr int64_t kMostPrintedBytes = 16 * kMib;
constexpr uint64_t kMostFiles = 10000;  // The size of a file system in memory does not count empty ones.
constexpr char kFolder[] = "/tmp";

// As in interpreter.py. No text holds these bytes.
constexpr std::string_view kEnd("\xff\x00\xfe\x00", 4);
constexpr char kEvaluated = 'v';

Descriptor MemoryFile(std::string_view content = "") {
  Descriptor file(memfd_create("sandbox", MFD_CLOEXEC));
  if (pwrite(file.get(), content.data(), content.size(), 0) != std::ssize(content)) {
    throw Error("cannot write to memory: " + std::generic_category().message(errno));
  }
  return file;
}

std::string ContentOf(const Descriptor& file) {
  std::string content(kMib / 16, '\0');
  content.resize(std::max<ssize_t>(pread(file.get(), content.data(), content.size(), 0), 0));
  return content;
}

// Its real program, its prefix, and then the folders of its packages.
std::vector<std::string> LocatePython(const std::string& python) {
  constexpr char kScript[] =
      "import os, site, sys; print(os.path.realpath(sys.executable), sys.base_prefix, *site.getsitepackages(), "
      "sep='\\n', end='')";
  const Descriptor printed = MemoryFile();
  Program program{.command = {python, "-I", "-c", kScript}, .descriptors = {kDevNull, printed.get(), kDevNull}};
  for (char** variable = environ; *variable != nullptr; ++variable) program.variables.emplace_back(*variable);
  try {
    ProcessTree tree(program);
    pollfd ended{.fd = tree.ended(), .events = POLLIN};
    TEMP_FAILURE_RETRY(poll(&ended, 1, static_cast<int>(1000 * kStartTimeout.count())));
  } catch (const std::system_error& error) {
    throw Error(error.what());
  }
  std::vector<std::string> paths = absl::StrSplit(ContentOf(printed), '\n');
  if (paths.size() < 2 || !paths[0].starts_with('/')) throw Error(python + " does not answer as Python 3 would");
  return paths;
}

// Keeps the start and the end of what is printed, since an exception comes last.
class Printed {
 public:
  explicit Printed(int64_t most_bytes) : half_(most_bytes / 2) {}

  int64_t total() const { return total_; }

  void Add(std::string_view bytes) {
    total_ += std::ssize(bytes);
    text_ += bytes;
    if (text_.size() <= 2 * half_) return;
    text_.erase(half_, text_.size() - (2 * half_));
    cut_ = true;
  }

  std::string Text() const {
    const std::string bytes = cut_ ? absl::StrCat(text_.substr(0, half_), "\n[...]\n", text_.substr(half_)) : text_;
    return Json::parse(Json(bytes).dump(-1, ' ', false, Json::error_handler_t::replace));
  }

 private:
  size_t half_;
  std::string text_;
  int64_t total_ = 0;
  bool cut_ = false;
};

// All zeros once the process is gone.
struct statvfs FilesOf(pid_t process) {
  struct statvfs files{};
  statvfs(absl::StrCat("/proc/", process, "/root", kFolder).c_str(), &files);
  return files;
}

bool HasTooManyFiles(pid_t process) {
  const struct statvfs files = FilesOf(process);
  return files.f_files - files.f_ffree > kMostFiles;
}

}  // namespace

SandboxPlan::SandboxPlan(CodeEnvConfig settings) : config(std::move(settings)) {
  const std::vector<std::string> python = LocatePython(config.python);
  const std::string& prefix = python[1];
  const auto add = [this](std::initializer_list<std::string> words) { command.insert(command.end(), words); };
  add({"bwrap", "--unshare-all", "--unshare-user", "--uid", "65534", "--gid", "65534", "--cap-drop", "ALL"});
  add({"--hostname", "sandbox", "--new-session", "--die-with-parent", "--as-pid-1", "--seccomp", "3", "--info-fd",
       "4"});
  add({"--size", absl::StrCat(config.disk_limit_mib * kMib), "--tmpfs", kFolder, "--chdir", kFolder});

  // Libraries alone, and not all of /usr: container images keep their owners' code and data there too.
  std::set<std::string> shown{"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/alternatives", "/etc/ld.so.cache"};
  shown.insert({python[0], prefix + "/lib", prefix + "/lib64"});
  shown.insert(python.begin() + 2, python.end());
  for (const std::string& path : shown) add({"--ro-bind-try", path, path});
  for (const char* device : {"/dev/null", "/dev/urandom"}) add({"--dev-bind", device, device});
  add({"--remount-ro", "/", "--setenv", "PYTHONHOME", prefix, "--setenv", "HOME", kFolder});
  add({"--setenv", "PYTHONHASHSEED", "0"});
  for (const char* threads : {"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"}) add({"--setenv", threads, "1"});

  add({"--", python[0], "-BSsu", "-Xutf8", "-c", kInterpreterScript, absl::StrCat(config.memory_limit_mib * kMib)});
  command.insert(command.end(), python.begin() + 2, python.end());
}

Sandbox::Sandbox(const SandboxPlan& plan, const std::atomic<bool>& closing) : config_(plan.config), closing_(closing) {
  SocketPair channel(SOCK_STREAM);
  const Descriptor filter = MemoryFile(SystemCallFilter());
  const Descriptor info = MemoryFile();
  const int theirs = channel.theirs.get();
  try {
    // A ProcessTree would keep a fork of this process for each of hundreds, and bubblewrap does its work already.
    bubblewrap_ = Spawn({.command = plan.command,
                         .descriptors = {theirs, theirs, theirs, filter.get(), info.get()},
                         .folder = "/",
                         .own_session = true});
  } catch (const std::system_error& error) {
    throw Error(error.what());
  }
  channel.theirs.Close();
  channel_ = std::move(channel.ours);

  const Execution greeting = Exchange("", kStartTimeout);
  const Json told = Json::parse(ContentOf(info), nullptr, /*allow_exceptions=*/false);
  if (told.is_object()) interpreter_ = told.value("child-pid", 0);
  if (greeting.ending != Execution::Ending::kLost && interpreter_ > 0) return;
  End();
  throw Error(greeting.output);
}

Sandbox::~Sandbox() { End(); }

Execution Sandbox::Run(const std::string& code) {
  Signal(SIGCONT);
  Execution execution = Exchange(absl::StrCat(code.size(), "\n", code), Seconds(config_.timeout_seconds));
  // Code can claim to have ended and carry on.
  Signal(execution.ending == Execution::Ending::kLost ? SIGKILL : SIGSTOP);
  return execution;
}

int64_t Sandbox::Footprint() const {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream(absl::StrCat("/proc/", interpreter_, "/statm")) >> mapped >> resident;
  const struct statvfs files = FilesOf(interpreter_);
  return (resident * getpagesize()) + static_cast<int64_t>((files.f_blocks - files.f_bfree) * files.f_frsize);
}

Execution Sandbox::Exchange(std::string_view request, Seconds timeout) {
  Printed printed(config_.max_output_bytes);
  std::string unread;  // What may be the start of kEnd.
  const auto lose = [&](const std::string& reason) {
    printed.Add(unread);
    std::string text = printed.Text();
    return Execution{.output = absl::StrCat(text, text.empty() || text.ends_with('\n') ? "" : "\n", reason)};
  };
  const SteadyClock clock;
  const Seconds deadline = clock.Now() + timeout;
  for (std::array<char, 1 << 16> buffer; clock.Now() < deadline && !closing_;) {
    pollfd source{.fd = channel_.get(), .events = static_cast<short>(request.empty() ? POLLIN : POLLIN | POLLOUT)};
    poll(&source, 1, kLookMilliseconds);
    if ((source.revents & POLLOUT) != 0) {
      const ssize_t sent = send(channel_.get(), request.data(), request.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      request.remove_prefix(sent >= 0 || errno == EAGAIN ? std::max<ssize_t>(sent, 0) : request.size());
    }
    const ssize_t size = recv(channel_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN)) return lose("Python exited");
    if (HasTooManyFiles(interpreter_)) return lose(absl::StrCat("Stopped for making over ", kMostFiles, " files"));
    unread.append(buffer.data(), std::max<ssize_t>(size, 0));

    if (const size_t end = unread.find(kEnd); end != std::string::npos && end + kEnd.size() < unread.size()) {
      printed.Add(std::string_view(unread).substr(0, end));
      const bool evaluated = unread[end + kEnd.size()] == kEvaluated;
      return {evaluated ? Execution::Ending::kEvaluated : Execution::Ending::kFinished, printed.Text()};
    }
    const size_t settled = unread.size() - std::min(unread.size(), kEnd.size());
    printed.Add(std::string_view(unread).substr(0, settled));
    unread.erase(0, settled);
    if (printed.total() > kMostPrintedBytes) return lose("Stopped for printing too much");
  }
  return lose(absl::StrCat("Stopped after ", timeout.count(), " s"));
}

// Bubblewrap exits as soon as it has reaped the interpreter, whose number may then be given to another process.
void Sandbox::Signal(int signal) const {
  siginfo_t exited{};
  waitid(P_PID, bubblewrap_, &exited, WEXITED | WNOHANG | WNOWAIT);
  if (exited.si_pid == 0) kill(interpreter_ > 0 ? interpreter_ : bubblewrap_, signal);
}

// Killing bubblewrap would leave the interpreter for init to reap, and containers often have none that does.
void Sandbox::End() {
  Signal(SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(bubblewrap_, nullptr, 0));
}

}  // namespace reins
