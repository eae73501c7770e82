#include "controller/driver/remote_groups.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/error.h"
#include "base/logging.h"
#include "controller/driver/remote_training.h"
#include "controller/driver/separate_generation.h"
#include "proto/chunks.h"
#include "proto/worker.grpc.pb.h"
#include "spec/config/job_layout.h"

namespace reins {
namespace {

using Worker = proto::Worker::Stub;

// The smallest of the team's devices, which the layout must fit.
DeviceBudget Survey(RemoteTeam& team, DeviceChoice choice) {
  proto::SurveyRequest request;
  request.set_device_choice(static_cast<int32_t>(choice));
  std::vector<DeviceBudget> devices(team.links().size());
  team.Run([&](int64_t rank, WorkerLink& link) {
    const proto::DeviceBudget reply = Ask(link, team.calls(), &Worker::Survey, request);
    devices[rank] = {reply.cuda(), reply.bytes()};
  });
  const auto cpu = std::ranges::find(devices, false, &DeviceBudget::cuda);
  if (cpu != devices.end() && std::ranges::any_of(devices, &DeviceBudget::cuda)) {
    throw ConfigError("cluster.device", absl::StrCat("is auto, and worker ", cpu - devices.begin(),
                                                     " has no GPU while others have; use cuda or cpu"));
  }
  return std::ranges::min(devices, {}, &DeviceBudget::bytes);
}

void Describe(const Network& network, const ParallelLayout& layout, proto::LoadRequest::Network& message) {
  message.set_config(network.config);
  message.set_scalar_head(network.shape.scalar_head);
  message.set_weights_folder(network.folder);
  *message.mutable_layout() = ToMessage(layout);
}

proto::LoadRequest MakeLoadRequest(const JobConfig& job, const Model& model, const JobLayout& layout) {
  proto::LoadRequest request;
  request.set_resolved_config(job.resolved_json);
  Describe(model, layout.trainers.policy, *request.mutable_policy());
  if (model.value) Describe(*model.value, layout.trainers.value, *request.mutable_value());
  if (model.teacher) Describe(*model.teacher, layout.trainers.teacher, *request.mutable_teacher());
  if (model.reward) Describe(*model.reward, layout.trainers.reward, *request.mutable_reward());
  request.set_tokenizer_folder(model.tokenizer_folder);
  request.mutable_stop_token_ids()->Add(model.stop_token_ids.begin(), model.stop_token_ids.end());
  request.set_generator_tensor(layout.generator_tensor);
  return request;
}

std::vector<proto::LoadReply> Load(RemoteTeam& team, const proto::LoadRequest& request,
                                   const std::string& generator_team) {
  std::vector<proto::LoadReply> replies(team.links().size());
  team.Run([&](int64_t rank, WorkerLink& link) {
    proto::LoadRequest own = request;
    own.set_generator_team(generator_team);
    own.set_team_rank(rank);
    replies[rank] = Ask(link, team.calls(), &Worker::Load, own);
  });
  return replies;
}

}  // namespace

void RequireDevicesThatFit(Roster& roster, const JobConfig& job, const Model& model) {
  RemoteTeam trainers(roster.trainers(), /*first_worker=*/0, [](const RemoteTeam::Failure&) {});
  ChooseLayout(job, model.Shapes(), Survey(trainers, job.cluster.device));
}

RemoteGroups::RemoteGroups(Roster& roster, const JobConfig& job, const Model& model,
                           const std::function<void()>& on_first_token)
    : colocated_(std::make_unique<ReplicaPool>(!job.rollout.async, ReplicaPool::Hooks{on_first_token})),
      trainers_(std::make_unique<RemoteTeam>(
          roster.trainers(), /*first_worker=*/0,
          [&pool = *colocated_](const RemoteTeam::Failure& failure) { pool.Fail(failure.error); })),
      generates_(job.Generates()) {
  const auto [layout, notices] = ChooseLayout(job, model.Shapes(), Survey(*trainers_, job.cluster.device));
  if (const std::string words = DescribeLayout(job, layout); !words.empty()) LogInfo("Layout: " + words);
  std::ranges::for_each(notices, LogInfo);
  roster.SetGeneratorTensor(static_cast<int32_t>(layout.generator_tensor));

  proto::LoadRequest request = MakeLoadRequest(job, model, layout);
  request.set_rendezvous_address(roster.trainers().front()->AwaitAddress());
  const ParallelLayout& policy = layout.trainers.policy;
  if (job.cluster.generators > 0) {
    separate_ = std::make_unique<SeparateGeneration>(
        roster, SeparateGeneration::Options{
                    .policy = policy,
                    .must_repeat = !job.rollout.async,
                    .in_flight_updates = job.rollout.async && job.rollout.async->in_flight_weight_updates,
                    .load = [request](RemoteTeam& team,
                                      const std::string& name) { return Load(team, request, name)[0].decode_rows(); },
                    .on_first_token = on_first_token});
  }
  const std::vector<proto::LoadReply> replies = Load(*trainers_, request, "");
  device_ = replies[0].device();
  memory_plan_ = replies[0].memory_plan();
  if (separate_) {
    separate_->AwaitLoaded();
  } else if (generates_) {
    for (int32_t first = 0; first < policy.Ranks(); first += static_cast<int32_t>(policy.tensor)) {
      colocated_->Add(first, {.team = trainers_.get(),
                              .first = first,
                              .ranks = policy.tensor,
                              .decode_rows = replies[first].decode_rows(),
                              .alone = policy.TensorGroups() == 1});
    }
  }
  AddRoles(roster, job, model, layout);
}

RemoteGroups::~RemoteGroups() = default;

void RemoteGroups::AddRoles(Roster& roster, const JobConfig& job, const Model& model, const JobLayout& layout) {
  const EngineSettings settings = TrainerSettings(job, layout);
  const ModelLayouts& layouts = layout.trainers;
  const auto options = [&](Role role, const Network& network, const ParallelLayout& own,
                           const std::optional<TrainingSettings>& training) {
    return RemoteTraining::Options{.role = role,
                                   .shape = network.shape,
                                   .layout = own,
                                   .loss = training ? std::optional(training->loss) : std::nullopt,
                                   .pairs = job.UsesPairs(),
                                   .usage = [&roster, tensor = layouts.policy.tensor] { return roster.Usage(tensor); }};
  };
  const auto make = [&](RemoteTraining::Options role) {
    return std::make_unique<RemoteTraining>(*trainers_, std::move(role));
  };
  RemoteTraining::Options policy = options(Role::kPolicy, model, layouts.policy, settings.policy);
  if (separate_) policy.change_weights = std::bind_front(&SeparateGeneration::ChangeWeights, separate_.get());
  policy_ = make(policy);
  if (model.teacher) {
    reference_ = make(options(Role::kReference, *model.teacher, layouts.teacher, std::nullopt));
  } else if (settings.with_reference) {
    reference_ = make(options(Role::kReference, model, layouts.policy, std::nullopt));
  }
  if (model.value) value_ = make(options(Role::kValue, *model.value, layouts.value, settings.value));
  if (model.reward) reward_ = make(options(Role::kReward, *model.reward, layouts.reward, std::nullopt));
}

Groups RemoteGroups::View() const {
  Groups groups{.policy = policy_.get(), .reference = reference_.get(), .value = value_.get(), .reward = reward_.get()};
  if (generates_) groups.generation = separate_ ? static_cast<GenerationGroup*>(separate_.get()) : colocated_.get();
  return groups;
}

}  // namespace reins
