#include "controller/service/job_life.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/secrets.h"
#include "controller/job_words.h"
#include "controller/service/job_size.h"
#include "proto/access.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

using proto::Job;
using Result = proto::DriverState::Result;

constexpr size_t kLongestLabel = 256;
constexpr size_t kLongestPath = 4096;
constexpr size_t kLongestVariable = 100 << 10;  // Linux starts no program with one above 128 KiB.
constexpr double kLongestPauseSeconds = 60;

void RequireText(const char* what, const std::string& text, size_t longest) {
  if (text.size() > longest || text.find('\0') != std::string::npos) {
    throw InputError(absl::StrCat(what, " may have at most ", longest, " bytes, and no NUL"));
  }
}

void RequireSound(const proto::Submission& submission) {
  RequireText("a job's key", submission.key(), kLongestLabel);
  RequireText("a job's name", submission.name(), kLongestLabel);
  RequireText("a user's name", submission.user(), kLongestLabel);
  RequireText("the working directory", submission.working_directory(), kLongestPath);
  for (const std::string& variable : submission.variables()) RequireText("a variable", variable, kLongestVariable);
  if (submission.key().empty()) throw InputError("a submission needs a key, so that it can be repeated safely");
  if (!submission.working_directory().starts_with('/')) throw InputError("the working directory must be absolute");
  if (submission.priority() < -kMostPriority || submission.priority() > kMostPriority) {
    throw InputError(absl::StrCat("a priority is from ", -kMostPriority, " to ", kMostPriority));
  }
  if (!std::isfinite(submission.save_by())) throw InputError("the save deadline must be a time");
}

std::string Enter(proto::StoredJob& stored, Job::State state, const std::string& reason, double now) {
  Job& job = *stored.mutable_job();
  job.set_state(state);
  job.set_reason(reason);
  job.set_ended_at(HasEnded(job) ? now : 0);
  job.clear_shares();
  job.clear_generators();
  stored.clear_attempt();
  if (state == Job::QUEUED) stored.set_queued_at(now);
  return "";
}

std::string Restart(proto::StoredJob& stored, const Verdict& verdict, double now) {
  Job& job = *stored.mutable_job();
  job.set_last_fault(verdict.message);
  if (job.progress().checkpoint_step() > stored.attempt().first_checkpoint_step()) stored.set_restarts_in_a_row(0);
  const int32_t restarts = stored.restarts_in_a_row();
  if (!verdict.blameless && restarts >= stored.max_restarts()) {
    const std::string note = absl::StrCat("\nThe job has restarted ", restarts, restarts == 1 ? " time" : " times",
                                          " without a new checkpoint, which is all that cluster.max_restarts allows");
    return Enter(stored, Job::FAILED, verdict.message + (restarts > 0 ? note : ""), now);
  }
  Enter(stored, Job::QUEUED, "it restarts after a fault", now);
  job.set_restarts(job.restarts() + 1);
  if (!verdict.blameless) {
    stored.set_restarts_in_a_row(restarts + 1);
    stored.set_avoided_node(verdict.node);
    stored.set_not_before(now + std::min(std::exp2(restarts) - 1, kLongestPauseSeconds));
  }
  const int64_t step = job.progress().checkpoint_step();
  return absl::StrCat("error: ", verdict.message, "\nRestarting from ",
                      step > 0 ? absl::StrCat("the checkpoint of step ", step) : "the beginning",
                      verdict.blameless ? "" : absl::StrCat(" (", restarts + 1, " of ", stored.max_restarts(), ")"));
}

std::string Conclude(proto::StoredJob& stored, const Verdict& verdict, double now) {
  const proto::StoredJob::Attempt attempt = stored.attempt();
  stored.mutable_job()->set_bad_input(verdict.kind == Result::BAD_INPUT);
  if (verdict.kind == Result::FINISHED) return Enter(stored, Job::FINISHED, "", now);
  if (verdict.kind == Result::BAD_INPUT || verdict.kind == Result::FAILED) {
    return Enter(stored, Job::FAILED, verdict.message, now);
  }
  if (attempt.cancelled()) return Enter(stored, Job::CANCELLED, verdict.message, now);
  if (verdict.kind == Result::DEADLINE) return Enter(stored, Job::DEADLINE, "", now);
  if (verdict.kind == Result::TRANSIENT) {
    Verdict fault = verdict;
    fault.blameless |= attempt.requeue();
    return Restart(stored, fault, now);
  }
  if (!attempt.requeue()) return Enter(stored, Job::STOPPED, verdict.message, now);
  Enter(stored, Job::QUEUED, "", now);
  return "Back in the queue";
}

}  // namespace

proto::StoredJob NewJob(const proto::Submission& submission, double now) {
  RequireSound(submission);
  const JobConfig config = ParseJobConfig(submission.resolved_config());
  const CheckpointingConfig& checkpointing = config.checkpointing;
  if (submission.save_by() > 0 && !checkpointing.enabled) {
    throw ConfigError("checkpointing.enabled", "a job that saves nothing cannot have a save deadline; set it to true");
  }

  proto::StoredJob stored;
  stored.set_uid(MakeToken().substr(0, 32));
  stored.set_max_restarts(static_cast<int32_t>(config.cluster.max_restarts));
  stored.set_save_by(submission.save_by());
  if (const auto limit = checkpointing.must_save_by_seconds)
    stored.set_save_within_seconds(static_cast<double>(*limit));
  Job& job = *stored.mutable_job();
  job.set_name(submission.name());
  job.set_user(submission.user());
  job.set_algorithm(AlgorithmName(config.algorithm));
  const SecretMask mask({submission.variables().begin(), submission.variables().end()});
  job.set_model(mask.Apply(config.policy.model_name).substr(0, kLongestPath));
  job.set_priority(submission.priority());
  *job.mutable_needs() = NeedsOf(config.cluster);
  if (config.cluster.generators > 0) {
    job.set_generator_tensor(static_cast<int32_t>(config.policy.generation.parallel.tensor.value_or(0)));
  }
  job.set_working_directory(submission.working_directory());
  if (checkpointing.enabled)
    job.set_checkpoint_dir((checkpointing.checkpoint_dir / "").lexically_normal().parent_path());
  RequireText("checkpointing.checkpoint_dir", job.checkpoint_dir(), kLongestPath);
  job.set_submitted_at(now);
  Enter(stored, Job::QUEUED, "", now);
  return stored;
}

void BeginAttempt(proto::StoredJob& stored, proto::DeviceKind kind, const std::vector<proto::Share>& shares,
                  const std::vector<std::string>& instances, double now) {
  Enter(stored, Job::RUNNING, "", now);
  Job& job = *stored.mutable_job();
  job.mutable_needs()->set_kind(kind);  // For good, so that a job that began on GPUs never goes on without.
  job.mutable_shares()->Add(shares.begin(), shares.end());
  job.set_attempts(job.attempts() + 1);
  job.set_stepped_at(now);
  if (job.started_at() == 0) job.set_started_at(now);
  job.mutable_progress()->clear_device();

  proto::StoredJob::Attempt& attempt = *stored.mutable_attempt();
  attempt.mutable_instances()->Add(instances.begin(), instances.end());
  attempt.set_first_checkpoint_step(job.progress().checkpoint_step());
  *attempt.mutable_overrides() = stored.overrides();
  const Access access = Access::Make();
  attempt.mutable_keys()->set_certificate(access.certificate);
  attempt.mutable_keys()->set_private_key(access.private_key);
  attempt.mutable_keys()->set_token(access.token);
}

proto::AttemptLaunch LaunchOf(const proto::StoredJob& stored, const Part& part, proto::Submission submission,
                              double now) {
  const Job& job = stored.job();
  proto::AttemptLaunch launch;
  launch.set_job(job.id());
  launch.set_job_uid(stored.uid());
  launch.set_number(job.attempts());
  *launch.mutable_submission() = std::move(submission);
  *launch.mutable_needs() = job.needs();
  launch.mutable_needs()->set_nodes(job.shares_size());
  launch.mutable_needs()->set_devices_per_node(job.shares(0).devices_size());
  *launch.mutable_overrides() = stored.attempt().overrides();
  launch.set_first_rank(part.first_rank);
  launch.mutable_devices()->Add(part.devices.begin(), part.devices.end());
  for (const Part& neighbour : PartsOf(stored, part.instance)) {
    launch.mutable_job_devices()->Add(neighbour.devices.begin(), neighbour.devices.end());
  }
  *launch.mutable_keys() = stored.attempt().keys();

  double save_by = stored.save_by() > 0 ? stored.save_by() : INFINITY;
  if (stored.has_save_within_seconds()) save_by = std::min(save_by, job.started_at() + stored.save_within_seconds());
  if (std::isfinite(save_by)) launch.set_save_in_seconds(save_by - now);
  return launch;
}

std::string EndAttempt(proto::StoredJob& stored, const Verdict& verdict, double now) {
  const bool may_revert = IsOnTrial(stored) && !stored.attempt().cancelled();
  ConfirmSize(stored);
  Job& job = *stored.mutable_job();
  std::string note = Conclude(stored, verdict, now);
  if (job.state() != Job::FAILED || !may_revert) return note;

  const std::string fault = absl::StrCat("the job cannot run on ", Describe(job.needs()), ": ", verdict.message);
  RevertSize(stored);
  Enter(stored, Job::QUEUED, "it goes back to its former size", now);
  job.set_last_fault(fault);
  job.clear_bad_input();
  stored.clear_restarts_in_a_row();
  return absl::StrCat("error: ", fault, "\nGoing back to ", Describe(job.needs()));
}

bool MoveJob(proto::StoredJob& stored, const std::string& why) {
  if (stored.attempt().stop()) return false;
  stored.mutable_attempt()->set_stop(true);
  stored.mutable_attempt()->set_requeue(true);
  stored.mutable_job()->set_reason(why);
  return true;
}

void CancelJob(proto::StoredJob& stored, bool at_once, double now) {
  Job& job = *stored.mutable_job();
  if (job.state() == Job::CANCELLED) return;
  if (HasEnded(job)) throw InputError(absl::StrCat("job ", job.id(), " has already ended, as ", NameOf(job.state())));
  if (job.state() == Job::QUEUED) {
    Enter(stored, Job::CANCELLED, "the job was cancelled while it was in the queue", now);
    return;
  }
  proto::StoredJob::Attempt& attempt = *stored.mutable_attempt();
  attempt.set_cancelled(true);
  attempt.set_stop(true);
  if (at_once && attempt.abort().empty()) attempt.set_abort("the job was ended at once, without saving");
  job.set_reason(attempt.abort().empty() ? "it was cancelled, and stops after its step" : "it was cancelled");
}

void ResumeJob(proto::StoredJob& stored, double now) {
  Job& job = *stored.mutable_job();
  if (job.state() == Job::FINISHED) {
    throw InputError(absl::StrCat("job ", job.id(), " has finished; to train further, submit it again with a higher ",
                                  "max_num_steps or max_num_epochs"));
  }
  if (stored.attempt().cancelled()) {
    stored.mutable_attempt()->set_cancelled(false);
    stored.mutable_attempt()->set_requeue(true);
    job.set_reason("it stops, and is then resumed");
  }
  if (!HasEnded(job)) return;
  Enter(stored, Job::QUEUED, "", now);
  job.clear_started_at();
  job.clear_bad_input();
  stored.clear_save_by();
  stored.clear_not_before();
  stored.clear_restarts_in_a_row();
}

}  // namespace reins
