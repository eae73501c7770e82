#include "cli/job_command.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/logging.h"
#include "cli/terminal.h"
#include "controller/client/credentials.h"
#include "controller/job_words.h"

namespace reins {
namespace {

constexpr const char* kCredentialsOption = "--credentials";
constexpr const char* kId = "ID";

std::string Whereabouts(const proto::Job& job) {
  const std::string at_step = absl::StrCat(" at step ", job.progress().step());
  switch (job.state()) {
    case proto::Job::QUEUED:
      return "is queued";
    case proto::Job::RUNNING:
      return "is running on " + absl::StrJoin(NodesOf(job), ", ");
    case proto::Job::FINISHED:
      return "has finished";
    case proto::Job::DEADLINE:
      return "met its save deadline" + at_step;
    case proto::Job::STOPPED:
      return "was stopped" + at_step;
    case proto::Job::CANCELLED:
      return "was cancelled" + (job.attempts() > 0 ? at_step : "");
    default:
      return "failed";
  }
}

std::string WhatNext(const proto::Job& job) {
  const proto::Progress& progress = job.progress();
  if (job.state() == proto::Job::FINISHED) {
    return progress.model_folder().empty() ? "Its results are in " + progress.log_folder()
                                           : "The trained model is in " + progress.model_folder();
  }
  std::string resume =
      absl::StrCat("`reins resume ", job.id(), "` ",
                   progress.checkpoint_step() > 0 ? absl::StrCat("goes on from step ", progress.checkpoint_step())
                                                  : "queues it again");
  if (job.state() != proto::Job::FAILED) return resume;
  return absl::StrCat("`reins logs ", job.id(), "` shows its log. Once the cause is gone, ", resume,
                      "; to change the config, submit it again");
}

}  // namespace

std::vector<Parameter> ClientParameters(std::vector<Parameter> others) {
  others.push_back({kCredentialsOption,
                    absl::StrCat("The controller's credentials.json (default: $", kCredentialsVariable, ")"),
                    Parameter::kOptional, "FILE"});
  return others;
}

std::filesystem::path CredentialsOf(const Arguments& arguments) {
  const bool given = arguments.Has(kCredentialsOption);
  return FindCredentials(given ? std::optional(arguments.Value(kCredentialsOption)) : std::nullopt);
}

JobClient Connect(const Arguments& arguments) { return JobClient(CredentialsOf(arguments)); }

std::vector<Parameter> JobParameters(std::vector<Parameter> others) {
  others.insert(others.begin(), {kId, "The job, as `reins submit` printed it"});
  return ClientParameters(std::move(others));
}

uint64_t JobIdOf(const Arguments& arguments) {
  uint64_t id = 0;
  if (!absl::SimpleAtoi(arguments.Value(kId), &id)) {
    throw InputError("\"" + Printable(arguments.Value(kId)) + "\" is not a job's id; give a number from `reins jobs`");
  }
  return id;
}

void PrintJson(const Json& json) {
  std::cout << json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

std::string StepsOf(const proto::Job& job) {
  const proto::Progress& progress = job.progress();
  return progress.last_step() > 0 ? absl::StrCat(progress.step(), "/", progress.last_step()) : "-";
}

void Announce(const proto::Job& job) {
  const bool plain = job.reason().empty() || job.state() == proto::Job::CANCELLED;
  const std::string reason = plain ? "" : ": " + PrintableLines(job.reason(), "  ");
  LogInfo(absl::StrCat("Job ", job.id(), " ", Printable(Whereabouts(job)), reason));
  if (HasEnded(job)) LogInfo(Printable(WhatNext(job)));
}

int Conclude(const proto::Job& job) {
  Announce(job);
  if (job.state() == proto::Job::FINISHED) return kExitSuccess;
  return job.state() == proto::Job::FAILED && job.bad_input() ? kExitBadInput : kExitFailure;
}

int WatchToTheEnd(const JobClient& client, uint64_t job, int64_t lines_to_skip) {
  LogInfo(absl::StrCat("Ctrl-C leaves the job as it is; `reins cancel ", job, "` ends it"));
  const proto::Job ended = client.Wait(job, [&](const proto::LogLine& line) {
    if (line.number() > lines_to_skip) LogInfo(PrintableLines(line.text(), ""));
  });
  if (ended.state() != proto::Job::FINISHED || ended.progress().model_folder().empty()) return Conclude(ended);
  LogInfo(absl::StrCat("Job ", job, " ", Whereabouts(ended)));  // Its log has just said where the model is.
  return kExitSuccess;
}

}  // namespace reins
