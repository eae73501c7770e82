#include "cli/run_here.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <span>

#include "base/error.h"
#include "base/logging.h"
#include "cli/service_options.h"
#include "cli/signals.h"
#include "controller/private_cluster.h"

namespace reins {
namespace {

void MentionKeysWithoutEffect(std::span<const std::string> keys) {
  constexpr size_t kNamed = 4;
  if (keys.empty()) return;
  std::string line = "Keys without effect: " + absl::StrJoin(keys.first(std::min(kNamed, keys.size())), ", ");
  if (keys.size() > kNamed) absl::StrAppend(&line, " and ", keys.size() - kNamed, " more, which `reins check` lists");
  LogInfo(line);
}

// The driver also serves submitted jobs, so it names no key and no command.
std::string WithWhatToPress(const std::string& line) {
  if (line.starts_with("Stopping ")) return line + "; Ctrl-C again ends it at once, without saving";
  if (line.starts_with("The run will resume from ")) return line + " when you run the same command";
  return line;
}

}  // namespace

std::vector<Parameter> RunParameters(std::vector<Parameter> others) {
  others.insert(others.begin(), {HeartbeatParameter(), ShareGpusParameter()});
  return RecipeParameters(std::move(others));
}

proto::Job RunHere(const JobConfig& config, const Arguments& arguments) {
  const Seconds heartbeat_timeout = HeartbeatTimeout(arguments);
  MentionKeysWithoutEffect(config.keys_without_effect);

  const StopSignals signals;
  const PrivateCluster cluster(config, Programs::BesideThisOne(), heartbeat_timeout, SharesGpus(arguments));
  const JobClient client = cluster.Client();
  proto::Submission submission;
  submission.set_resolved_config(config.resolved_json);
  submission.set_working_directory(std::filesystem::current_path());
  const uint64_t id = client.Submit(submission).id();

  const auto cancel = [&](bool now) {
    try {
      client.Cancel(id, now);
    } catch (const InputError&) {
      return;  // It has just ended by itself.
    }
  };
  const std::jthread relay = signals.Relay([&] { cancel(false); }, [&] { cancel(true); });
  proto::Job job = client.Wait(id, [](const proto::LogLine& line) { LogInfo(WithWhatToPress(line.text())); });
  if (job.bad_input()) throw InputError(job.reason());
  if (job.state() == proto::Job::FAILED) throw Error(job.reason());
  if (!job.reason().empty()) {
    const int64_t saved = job.progress().checkpoint_step();
    throw Error(absl::StrCat(job.reason(), "; run the same command to ",
                             saved > 0 ? absl::StrCat("go on from step ", saved) : "go on"));
  }
  return job;
}

}  // namespace reins
