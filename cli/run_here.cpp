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
      if (!now) LogInfo("Interrupt again to end at once, without saving");
      client.Cancel(id, now);
    } catch (const InputError&) {
      return;  // It has just ended by itself.
    }
  };
  const std::jthread relay = signals.Relay([&] { cancel(false); }, [&] { cancel(true); });
  proto::Job job = client.Wait(id, [](const proto::LogLine& line) { LogInfo(line.text()); });
  if (job.bad_input()) throw InputError(job.reason());
  if (!job.reason().empty()) throw Error(job.reason());
  return job;
}

}  // namespace reins
