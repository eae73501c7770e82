#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "algorithms/job.h"
#include "base/error.h"
#include "base/secrets.h"
#include "cli/job_command.h"
#include "cli/terminal.h"
#include "controller/service/job_life.h"
#include "spec/config/shipped_recipes.h"

namespace reins {
namespace {

// What the hub client, libcurl, libtorch and the trackers' Python clients read.
constexpr std::array kRecordedPrefixes{"HF_",      "HUGGINGFACE_", "HUGGING_FACE_", "NCCL_", "GLOO_",  "TORCH_",
                                       "PYTORCH_", "OMP_",         "GOMP_",         "MKL_",  "WANDB_", "MLFLOW_"};
constexpr std::array kRecordedNames{"PATH",          "PYTHONPATH",   "VIRTUAL_ENV",        "XDG_CACHE_HOME",
                                    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "TRANSFORMERS_OFFLINE",
                                    "http_proxy",    "https_proxy",  "all_proxy",          "no_proxy",
                                    "HTTP_PROXY",    "HTTPS_PROXY",  "ALL_PROXY",          "NO_PROXY"};
constexpr std::array kNodesOwnNames{"HOME", "CUDA_VISIBLE_DEVICES"};

bool IsAmong(const std::string& name, const auto& names) { return std::ranges::find(names, name) != names.end(); }

void RequireRecordable(const std::string& name) {
  if (const size_t equals = name.find('='); equals != std::string::npos) {
    throw InputError("--env takes a name alone; export " + Printable(name.substr(0, equals)) +
                     " first, which also keeps its value out of `ps`");
  }
  if (IsAmong(name, kNodesOwnNames)) {
    throw InputError("--env " + name + ": a job takes that from its node; set it where the agent starts");
  }
  if (std::getenv(name.c_str()) == nullptr) {
    throw InputError("--env " + Printable(name) + ": no such variable is set; export it first");
  }
}

void RecordVariables(const std::vector<std::string>& asked_for, proto::Submission& submission) {
  std::ranges::for_each(asked_for, RequireRecordable);
  for (const std::string& variable : OwnVariables()) {
    const std::string name = variable.substr(0, variable.find('='));
    if (IsAmong(name, asked_for) || IsAmong(name, kRecordedNames) ||
        std::ranges::any_of(kRecordedPrefixes, [&](const char* prefix) { return name.starts_with(prefix); })) {
      submission.add_variables(variable);
    }
  }
}

std::string UserName() {
  const passwd* account = getpwuid(geteuid());
  return account != nullptr ? account->pw_name : absl::StrCat(geteuid());
}

double SaveBy(const std::string& text, const JobConfig& config) {
  // Beyond this, someone has given milliseconds.
  constexpr double kLatest = 1e11;
  double time = 0;
  if (!absl::SimpleAtod(text, &time) || !(time > WallClock().Now().count() && time < kLatest)) {
    throw InputError("--save-by is " + Printable(text) +
                     "; give a time to come, in seconds since 1970, as `date -d '+4 hours' +%s` prints it");
  }
  if (!config.checkpointing.enabled) {
    throw InputError("--save-by needs a job that saves checkpoints: one that trains, with checkpointing.enabled=true");
  }
  return time;
}

int Submit(const Arguments& arguments) {
  const RecipeArguments recipe(arguments);
  const JobConfig config = LoadJobConfig(recipe.config, recipe.overrides);
  proto::Submission submission;
  submission.set_resolved_config(config::WithPortableShippedPaths(config.resolved_json));
  submission.set_working_directory(std::filesystem::current_path());
  submission.set_user(UserName());
  submission.set_name(arguments.Has("--name") ? arguments.Value("--name") : recipe.config.stem().string());
  if (arguments.Has("--key")) submission.set_key(arguments.Value("--key"));
  submission.set_priority(arguments.Number("--priority", -kMostPriority, kMostPriority).value_or(0));
  if (arguments.Has("--save-by")) submission.set_save_by(SaveBy(arguments.Value("--save-by"), config));
  RecordVariables(arguments.Values("--env"), submission);

  const JobClient client = Connect(arguments);
  // The job repeats any notices in its own log.
  if (!arguments.Has("--config-only")) {
    const std::jthread connecting(&JobClient::Prepare, client);
    PrepareJob(config, [](const std::string&) {});
  }

  const proto::Job job = client.Submit(std::move(submission));
  std::cout << job.id() << '\n' << std::flush;
  Announce(job);
  return arguments.Has("--wait") ? WatchToTheEnd(client, job.id()) : kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "submit",
    .section = Command::kCluster,
    .summary = "Check a job, queue it, and print its id",
    .details = "The job runs in this folder, which the nodes must share.",
    .example = "reins submit quickstart --wait\n"
               "reins submit grpo cluster.num_nodes=2 cluster.gpus_per_node=8 --name large",
    .parameters = RecipeParameters(ClientParameters({
        {"--wait", "Show the job's log until it ends, and exit as `reins wait` does", Parameter::kFlag},
        {"--name", "What listings call the job (default: the recipe's name)", Parameter::kOptional, "NAME"},
        {"--priority", "From -1000 to 1000; higher starts first (default 0)", Parameter::kOptional, "N"},
        {"--env", "Give the job this variable too; may be repeated", Parameter::kRepeated, "NAME"},
        {"--key", "A second submit with this key makes no job, and prints the first one's id", Parameter::kOptional,
         "KEY"},
        {"--save-by", "Save and stop before this time, in seconds since 1970", Parameter::kOptional, "TIME"},
        {"--config-only", "Open no model or data here; the job still checks them when it starts", Parameter::kFlag},
    })),
    .run = Submit,
});

}  // namespace
}  // namespace reins
