#include "controller/service/job_size.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "controller/job_words.h"
#include "controller/service/generators.h"
#include "controller/service/job_life.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

using proto::Job;

bool RunsAtItsSize(const proto::StoredJob& job) {
  return job.has_attempt() && std::ranges::equal(job.attempt().overrides(), job.overrides());
}

bool SameTrainers(const proto::Needs& left, const proto::Needs& right) {
  return left.nodes() == right.nodes() && left.devices_per_node() == right.devices_per_node();
}

proto::Needs Requested(const Job& job, const proto::ScaleRequest& request) {
  proto::Needs needs = job.needs();
  if (request.has_nodes()) needs.set_nodes(request.nodes());
  if (request.has_devices_per_node()) needs.set_devices_per_node(request.devices_per_node());
  if (request.has_generators()) {
    if (needs.generators() == 0) {
      throw InputError(absl::StrCat("job ", job.id(), " has no separate generators, which take ",
                                    "policy.generation.colocated.enabled=false; change --nodes or --gpus-per-node"));
    }
    if (request.generators() < 1 || request.generators() % GroupSize(job) != 0) {
      throw InputError(absl::StrCat("the generators of job ", job.id(), " work in groups of ", GroupSize(job),
                                    "; give --generators a multiple of that, above 0"));
    }
    needs.set_generators(request.generators());
  }
  if (needs.nodes() < 1 || needs.devices_per_node() < 1) throw InputError("a job needs at least one trainer");
  const int64_t workers = (int64_t{needs.nodes()} * needs.devices_per_node()) + needs.generators();
  if (workers > kMostWorkers) {
    throw InputError(absl::StrCat("that is ", workers, " workers, and a job has at most ", kMostWorkers));
  }
  return needs;
}

// A config takes its generators out of one node, or else as whole nodes. So it may have to name more than the job has.
std::vector<std::string> OverridesFor(const Job& job) {
  int32_t nodes = job.needs().nodes();
  int32_t per_node = job.needs().devices_per_node();
  std::vector<std::string> overrides;
  if (const int32_t generators = GeneratorsNeeded(job); generators > 0) {
    const int32_t unit = std::lcm(per_node, GroupSize(job));
    const bool one_node = nodes == 1 && per_node + generators <= kMostWorkersPerNode;
    const int32_t generator_nodes = one_node ? 1 : (generators + unit - 1) / unit * unit / per_node;
    const char* resources = "++policy.generation.colocated.resources.";
    overrides = {absl::StrCat(resources, "num_nodes=", generator_nodes),
                 absl::StrCat(resources, "gpus_per_node=", one_node ? generators : per_node)};
    if (one_node) {
      per_node += generators;
    } else {
      nodes += generator_nodes;
    }
  }
  overrides.push_back(absl::StrCat("++cluster.num_nodes=", nodes));
  overrides.push_back(absl::StrCat("++cluster.gpus_per_node=", per_node));
  return overrides;
}

void ResizeTrainers(proto::StoredJob& stored, const proto::Needs& before, std::string_view config) {
  const Job& job = stored.job();
  if (stored.has_attempt() && job.checkpoint_dir().empty()) {
    throw InputError(absl::StrCat("job ", job.id(), " saves no checkpoints, so new trainers would start it over; ",
                                  "submit it again, with checkpointing.enabled=true or at the size that you want"));
  }
  if (stored.has_attempt() && job.needs().generators() > 0 && job.generators().empty()) {
    throw InputError(absl::StrCat("job ", job.id(),
                                  " has no generator, so it cannot end its step and save; add a node, ",
                                  "or cancel, scale and resume it, which goes back to its last checkpoint"));
  }
  const std::vector<std::string> overrides = OverridesFor(job);
  try {
    ParseJobConfig(config, overrides);
  } catch (const InputError& error) {
    throw InputError(absl::StrCat("job ", job.id(), " cannot run on ", Describe(job.needs()), ": ", error.what()));
  }
  ConfirmSize(stored);
  if (!stored.has_former_size() && (stored.has_attempt() || job.progress().checkpoint_step() > 0)) {
    *stored.mutable_former_size()->mutable_needs() = before;
    *stored.mutable_former_size()->mutable_overrides() = stored.overrides();
  }
  stored.mutable_overrides()->Assign(overrides.begin(), overrides.end());
  if (stored.has_attempt()) MoveJob(stored, "it saves after this step, and goes on at its new size");
}

}  // namespace

proto::Needs NeedsOf(const ClusterConfig& cluster) {
  proto::Needs needs;
  if (cluster.device != DeviceChoice::kAuto)
    needs.set_kind(cluster.device == DeviceChoice::kCuda ? proto::CUDA : proto::CPU);
  const int64_t per_node = std::min(cluster.gpus_per_node, cluster.Trainers());
  needs.set_nodes(static_cast<int32_t>(cluster.Trainers() / per_node));
  needs.set_devices_per_node(static_cast<int32_t>(per_node));
  needs.set_generators(static_cast<int32_t>(cluster.generators));
  return needs;
}

std::string ScaleJob(proto::StoredJob& stored, const proto::ScaleRequest& request, std::string_view config) {
  Job& job = *stored.mutable_job();
  if (job.state() == Job::FINISHED) throw InputError(absl::StrCat("job ", job.id(), " has finished"));
  const proto::Needs before = job.needs();
  *job.mutable_needs() = Requested(job, request);
  const bool same_trainers = SameTrainers(before, job.needs());
  if (!same_trainers) ResizeTrainers(stored, before, config);
  if (request.has_generators() && stored.has_attempt()) stored.mutable_attempt()->clear_generator_deaths();
  stored.set_generators_held(std::min(stored.generators_held(), job.needs().generators()));
  if (same_trainers && before.generators() == job.needs().generators()) return "";
  return absl::StrCat("Scaling from ", Describe(before), " to ", Describe(job.needs()));
}

bool IsOnTrial(const proto::StoredJob& job) {
  return job.has_former_size() && RunsAtItsSize(job) &&
         job.job().progress().step() <= job.attempt().first_checkpoint_step();
}

void ConfirmSize(proto::StoredJob& job) {
  if (RunsAtItsSize(job) && !IsOnTrial(job)) job.clear_former_size();
}

void RevertSize(proto::StoredJob& job) {
  proto::Needs& needs = *job.mutable_job()->mutable_needs();
  needs.set_nodes(job.former_size().needs().nodes());
  needs.set_devices_per_node(job.former_size().needs().devices_per_node());
  *job.mutable_overrides() = job.former_size().overrides();
  job.clear_former_size();
}

WaitingJob StartOf(const proto::StoredJob& stored, proto::DeviceKind kind) {
  const proto::Job& job = stored.job();
  const bool interrupted = job.started_at() > 0;
  const int32_t generators = GeneratorsNeeded(job);
  return {.id = job.id(),
          .priority = job.priority(),
          .interrupted = interrupted,
          .kind = kind,
          .nodes = job.needs().nodes(),
          .devices_per_node = job.needs().devices_per_node(),
          .avoided_node = stored.avoided_node(),
          .generators = generators,
          .least_generators = interrupted ? std::min(generators, GroupSize(job)) : generators,
          .group_size = GroupSize(job)};
}

}  // namespace reins
