#include "controller/job_client.h"

#include "proto/job.grpc.pb.h"
#include "proto/rpc.h"

namespace reins {
namespace {

using Stub = proto::Jobs::Stub;

constexpr Seconds kDeadline{60};

template <typename Request, typename Reply>
Reply Ask(const std::shared_ptr<grpc::ChannelInterface>& controller,
          grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*), const Request& request) {
  grpc::ClientContext context;
  SetDeadline(context, kDeadline);
  Reply reply;
  ThrowIfFailed((Stub(controller).*method)(&context, request, &reply));
  return reply;
}

proto::JobId Id(uint64_t job) {
  proto::JobId id;
  id.set_id(job);
  return id;
}

JobResult Decode(const proto::JobUpdate::Result& message) {
  JobResult result{.outcome = static_cast<Outcome>(message.outcome()),
                   .steps = message.steps(),
                   .log_folder = message.log_folder(),
                   .model_folder = message.model_folder()};
  for (const auto& step : message.step_metrics()) {
    result.step_metrics.emplace_back(step.metrics().begin(), step.metrics().end());
  }
  return result;
}

}  // namespace

uint64_t JobClient::Submit(const JobConfig& config, Seconds since_launch) const {
  proto::SubmitRequest request;
  request.set_resolved_config(config.resolved_json);
  request.set_seconds_since_launch(since_launch.count());
  return Ask(controller_, &Stub::Submit, request).id();
}

JobResult JobClient::Watch(uint64_t job, const std::function<void(const JobEvent&)>& on_event) const {
  Stub stub(controller_);
  grpc::ClientContext context;  // No deadline: it lasts as long as the job, which heartbeats bound.
  const auto updates = stub.Watch(&context, Id(job));
  JobResult result;
  for (proto::JobUpdate update; updates->Read(&update);) {
    if (update.has_result()) {
      result = Decode(update.result());
    } else {
      on_event({static_cast<JobEvent::Kind>(update.event().kind()), update.event().text()});
    }
  }
  ThrowIfFailed(updates->Finish());
  return result;
}

void JobClient::Stop(uint64_t job) const { Ask(controller_, &Stub::Stop, Id(job)); }

void JobClient::Cancel(uint64_t job) const { Ask(controller_, &Stub::Cancel, Id(job)); }

}  // namespace reins
