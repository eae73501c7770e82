#include "algorithms/logs/tracker.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <future>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/checksum.h"
#include "base/child_process.h"
#include "base/error.h"
#include "base/files.h"
#include "base/logging.h"
#include "base/secrets.h"
#include "spec/config/redaction.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr Seconds kMostPatience{30};
constexpr Seconds kTimeToCleanUp{2};
constexpr const char* kRunFile = "tracker_run.json";

// Keeps the working directory, where W&B may have left a folder named wandb, from shadowing any module.
constexpr const char* kBootstrap =
    "import os, sys; sys.path[:] = [p for p in sys.path if os.path.realpath(p) != os.getcwd()]; "
    "import json; exec(compile(json.loads(input()), 'tracker.py', 'exec'))";

std::string Line(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

// A run is named for the job that took its first step. The checkpoint folder passes the name on to later jobs.
std::string NameRun(const CheckpointingConfig& checkpointing, const Lineage& lineage) {
  std::string name = ChecksumOf(lineage.job);
  if (!checkpointing.enabled) return name;
  const fs::path file = checkpointing.checkpoint_dir / kRunFile;
  if (lineage.resumed && fs::exists(file)) {
    const Json saved = ReadJson(file);
    name = saved.contains("run") && saved["run"].is_string() ? saved["run"] : "";
    if (name.empty() || !std::ranges::all_of(name, absl::ascii_isalnum)) {
      throw Error(file.string() + " names no run; delete it to start a new one");
    }
  } else {
    WriteJson(file, {{"run", name}});
  }
  return name;
}

// What the clients print is dropped, since it would be more than one notice and may hold secrets.
pid_t StartPython(int input) {
  try {
    return Spawn({.command = {"python3", "-c", kBootstrap},
                  .variables = OwnVariables(),
                  .descriptors = {input, kDevNull, kDevNull},
                  .blocks_stop_signals = true,
                  .own_session = true});
  } catch (const std::system_error& error) {
    if (error.code().value() == ENOENT) throw Error("there is no python3 on the PATH");
    throw Error("python3 cannot start: " + error.code().message());
  }
}

void Warn(const std::string& title, const std::string& problem) {
  LogWarning(absl::StrCat(title, " ", problem, ". Training is not affected, and the log folder has all metrics"));
}

}  // namespace

class Trackers::Process {
 public:
  // `setup` is tracker.py's Setup. Throws Error.
  Process(std::string title, Json setup) : title_(std::move(title)), setup_(std::move(setup)) {
    SocketPair ends(SOCK_STREAM);
    socket_ = std::move(ends.ours);
    // Not as arguments, which any user can read. The socket's buffer holds both lines.
    const std::string input = Line(kTrackerScript) + Line(setup_);
    if (send(socket_.get(), input.data(), input.size(), MSG_DONTWAIT) != std::ssize(input)) {
      throw Error("its settings are too large");
    }
    pid_ = StartPython(ends.theirs.get());
    listener_ = std::async(std::launch::async, [this] { Listen(); });
  }

  ~Process() {
    shutdown(socket_.get(), SHUT_RDWR);
    listener_.wait();
  }

  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  void AskToEnd() const { shutdown(socket_.get(), SHUT_WR); }

  void WaitUntil(std::chrono::steady_clock::time_point deadline) {
    if (listener_.wait_until(deadline) == std::future_status::timeout) Notice("did not end in time, and is killed");
  }

 private:
  void Listen() {
    std::array<char, 4096> buffer{};
    std::string unread;
    while (true) {
      const ssize_t count = read(socket_.get(), buffer.data(), buffer.size());
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) break;
      unread.append(buffer.data(), count);
      for (size_t end = unread.find('\n'); end != std::string::npos; end = unread.find('\n')) {
        Hear(Json::parse(unread.substr(0, end), nullptr, /*allow_exceptions=*/false));
        unread.erase(0, end + 1);
      }
    }
    kill(-pid_, SIGKILL);
    int status = 0;
    waitpid(pid_, &status, 0);
    if (done_) return;
    Notice(WIFSIGNALED(status) ? "is off, because python3 was killed"
                               : absl::StrCat("is off, because python3 exited with status ", WEXITSTATUS(status),
                                              "; it must be Python 3.9 or later"));
  }

  void Hear(const Json& message) {
    if (!message.is_array() || message.size() != 2 || !message[1].is_string()) return;
    const std::string text = Presentable(message[1]);
    if (message[0] == "notice") Notice(text);
    if (message[0] == "link" && !text.empty()) LogInfo(absl::StrCat(title_, ": ", text));
    if (message[0] == "done") done_ = true;
  }

  // A client's error may quote its settings, or a server's whole page.
  std::string Presentable(const Json& words) const {
    constexpr size_t kLongest = 500;
    std::string text = config::HideSecrets(words, {}, setup_["options"]);
    std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
    absl::RemoveExtraAsciiWhitespace(&text);
    if (text.ends_with('.')) text.pop_back();
    return text.size() <= kLongest ? text : text.substr(0, text.rfind(' ', kLongest)) + " [...]";
  }

  void Notice(const std::string& problem) {
    if (!noticed_.exchange(true)) Warn(title_, problem);
  }

  const std::string title_;
  const Json setup_;
  Descriptor socket_;
  pid_t pid_ = 0;
  bool done_ = false;
  std::atomic<bool> noticed_ = false;
  std::future<void> listener_;  // Ends the process, once the socket has closed.
};

Trackers::Trackers(const JobConfig& config, const fs::path& log_folder, const Lineage& lineage)
    // The wait at the end is no progress, and must not look like a stall.
    : patience_(std::min(kMostPatience, Seconds(config.cluster.stall_timeout_seconds / 2))) {
  const auto start = [&](const char* title, const char* service, const std::optional<std::string>& options) {
    if (!options) return;
    try {
      processes_.emplace_back(title, Json{{"service", service},
                                          {"options", Json::parse(*options)},
                                          {"folder", log_folder.string()},
                                          {"run", NameRun(config.checkpointing, lineage)},
                                          {"continues", lineage.restarted || lineage.resumed},
                                          {"patience", patience_.count()}});
    } catch (const std::exception& failure) {
      Warn(title, absl::StrCat("is off, because ", failure.what()));
    }
  };
  start("W&B", "wandb", config.logger.wandb);
  start("MLflow", "mlflow", config.logger.mlflow);
}

Trackers::~Trackers() {
  const auto deadline = std::chrono::steady_clock::now() +
                        std::chrono::duration_cast<std::chrono::steady_clock::duration>(patience_ + kTimeToCleanUp);
  for (const Process& process : processes_) process.AskToEnd();
  for (Process& process : processes_) process.WaitUntil(deadline);
}

}  // namespace reins
