// Times whole commands against a controller that has 10,000 stored jobs and 64 agents:
//
//   service_bench REINS CONFIG [OVERRIDE...]
//
// The agents are real and offer CPUs. The jobs ask for GPUs, so none starts, and no GPU is needed.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <iostream>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "base/logging.h"
#include "controller/client/credentials.h"
#include "controller/client/job_client.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr int kJobs = 10'000;
constexpr int kLeftQueued = 100;
constexpr int kAgents = 64;
constexpr int kRuns = 40;
constexpr const char* kJobNumber = "JOB_NUMBER";

// Its standard output is dropped, and its errors are added to `log`.
class Process {
 public:
  Process(Words words, const fs::path& log) {
    std::vector<char*> pointers;
    for (std::string& word : words) pointers.push_back(word.data());
    pointers.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
    const int error = posix_spawnp(&pid_, pointers[0], &actions, nullptr, pointers.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw Error(words[0] + " cannot start: " + std::generic_category().message(error));
  }
  ~Process() {
    if (pid_ == 0) return;
    kill(pid_, SIGKILL);
    Succeeds();
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // Waits for its end.
  bool Succeeds() {
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status == 0;
  }

 private:
  pid_t pid_ = 0;
};

void WaitUntil(const std::function<bool()>& condition, const std::string& what) {
  for (int tries = 0; !condition(); ++tries) {
    if (tries == 600) throw Error("gave up waiting for " + what);
    std::this_thread::sleep_for(Seconds(0.1));
  }
}

class Bench {
 public:
  Bench(std::string reins, Words recipe, const fs::path& folder)
      : reins_(std::move(reins)), recipe_(std::move(recipe)), folder_(folder), log_(folder / "errors.log") {
    recipe_.emplace_back("++cluster.device=cuda");
  }

  void Run() {
    const JobClient client = StartCluster();
    const std::vector<uint64_t> jobs = Fill(client);
    TimeCommands("All queued");
    for (size_t i = 0; i + kLeftQueued < jobs.size(); ++i) client.Cancel(jobs[i], /*now=*/false);
    TimeCommands("Mostly ended");
  }

 private:
  JobClient StartCluster() {
    const fs::path credentials = folder_ / "credentials.json";
    setenv(kCredentialsVariable, credentials.c_str(), /*overwrite=*/1);
    daemons_.emplace_front(Words{reins_, "controller", "--state-dir", folder_}, log_);
    WaitUntil([&] { return fs::exists(credentials); }, "the controller");
    for (int i = 0; i < kAgents; ++i) {
      daemons_.emplace_front(Words{reins_, "agent", "--cpu", "--devices", "8", "--name", absl::StrCat("node", i)},
                             log_);
    }
    JobClient client(credentials);
    WaitUntil([&] { return client.Nodes().nodes_size() == kAgents; }, "the agents");
    return client;
  }

  std::vector<uint64_t> Fill(const JobClient& client) const {
    Words overrides(recipe_.begin() + 1, recipe_.end());
    overrides.push_back(absl::StrCat("++checkpointing.checkpoint_dir=results/", kJobNumber));
    const std::string config = LoadJobConfig(recipe_.front(), overrides).resolved_json;
    std::vector<uint64_t> jobs;
    for (int i = 0; i < kJobs; ++i) {
      proto::Submission submission;
      submission.set_resolved_config(absl::StrReplaceAll(config, {{kJobNumber, absl::StrCat(i)}}));
      submission.set_working_directory(folder_);
      submission.set_name(absl::StrCat("sweep-", i));
      submission.set_user("bench");
      submission.set_priority(i % 5);
      jobs.push_back(client.Submit(std::move(submission)).id());
    }
    return jobs;
  }

  void TimeCommands(const std::string& title) const {
    std::cout << absl::StrFormat("%-24s %9s %9s\n", title, "median ms", "worst ms");
    for (const Words& command : std::vector<Words>{{"--version"},
                                                   {"jobs"},
                                                   {"jobs", "--json"},
                                                   {"jobs", "--all"},
                                                   {"status", "1"},
                                                   {"nodes"},
                                                   {"submit", "--config-only"},
                                                   {"submit"}}) {
      Time(command);
    }
  }

  void Time(const Words& command) const {
    Words words{reins_};
    words.insert(words.end(), command.begin(), command.end());
    if (command.front() == "submit") words.insert(words.end(), recipe_.begin(), recipe_.end());
    const SteadyClock clock;
    std::vector<double> times;
    for (int run = 0; run < kRuns; ++run) {
      const Seconds start = clock.Now();
      if (!Process(words, log_).Succeeds()) throw Error(command.front() + " failed; see " + log_.string());
      times.push_back(1000 * (clock.Now() - start).count());
    }
    std::ranges::sort(times);
    std::cout << absl::StrFormat("  %-22s %9.1f %9.1f\n", absl::StrJoin(command, " "), times[kRuns / 2], times.back())
              << std::flush;
  }

  std::string reins_;
  Words recipe_;
  fs::path folder_;
  fs::path log_;
  std::deque<Process> daemons_;
};

}  // namespace
}  // namespace reins

int main(int argc, char** argv) try {
  if (argc < 3) throw reins::Error("usage: service_bench REINS CONFIG [OVERRIDE...]");
  std::string folder = std::filesystem::temp_directory_path() / "reins-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) throw reins::Error("cannot make " + folder);
  reins::Bench(argv[1], {argv + 2, argv + argc}, folder).Run();
  std::filesystem::remove_all(folder);
  return 0;
} catch (const std::exception& error) {
  reins::LogError(error.what());
  return 1;
}
