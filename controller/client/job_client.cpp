#include "controller/client/job_client.h"

#include <thread>

#include "base/error.h"
#include "base/logging.h"
#include "base/secrets.h"
#include "controller/client/controller_channel.h"
#include "controller/job_words.h"
#include "proto/job.grpc.pb.h"
#include "proto/rpc.h"

namespace reins {
namespace {

using Stub = proto::Jobs::Stub;
template <typename Request, typename Reply>
using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Reply*);

constexpr Seconds kDeadline{10};
// Enough for a controller to be restarted.
constexpr Seconds kPatience{3};
constexpr Seconds kPrepareDeadline{1};
constexpr Seconds kPause{0.25};

template <typename Request, typename Reply>
grpc::Status Try(ControllerChannel& controller, Method<Request, Reply> method, const Request& request, Reply& reply) {
  return controller.Call([&](const ControllerChannel::Channel& channel) {
    grpc::ClientContext context;
    SetDeadline(context, kDeadline);
    return (Stub(channel).*method)(&context, request, &reply);
  });
}

void ThrowIfRefused(ControllerChannel& controller, const grpc::Status& status) {
  if (ControllerChannel::IsCredentialsFault(status)) throw InputError(controller.Explain(status));
  if (status.error_code() == grpc::StatusCode::RESOURCE_EXHAUSTED) {
    throw InputError("the controller takes no request so large: " + status.error_message());
  }
  if (WasAnswered(status)) ThrowIfFailed(status);
}

template <typename Request, typename Reply>
Reply Ask(ControllerChannel& controller, Method<Request, Reply> method, const Request& request) {
  const SteadyClock clock;
  for (const Seconds start = clock.Now();; std::this_thread::sleep_for(kPause)) {
    Reply reply;
    const grpc::Status status = Try(controller, method, request, reply);
    ThrowIfRefused(controller, status);
    if (status.ok()) return reply;
    if (clock.Now() - start > kPatience) throw Error(controller.Explain(status) + ". Is `reins controller` running?");
  }
}

proto::FollowReply AskUntilAnswered(ControllerChannel& controller, const proto::FollowRequest& request) {
  const SteadyClock clock;
  bool warned = false;
  for (std::optional<Seconds> lost_at;; std::this_thread::sleep_for(kPause)) {
    proto::FollowReply reply;
    const grpc::Status status = Try(controller, &Stub::Follow, request, reply);
    if (status.ok()) {
      if (warned) LogInfo("The controller is back");
      return reply;
    }
    ThrowIfRefused(controller, status);
    // A first failure may only mean that this process was suspended.
    if (!lost_at) lost_at = clock.Now();
    if (clock.Now() > *lost_at + kPause && !std::exchange(warned, true)) {
      LogWarning(controller.Explain(status) + ". Waiting for it");
    }
  }
}

proto::JobId Id(uint64_t job) {
  proto::JobId id;
  id.set_id(job);
  return id;
}

// Passes the reply's lines on, and readies the request for those after them. True if there are none yet.
bool Advance(const proto::FollowReply& reply, const JobClient::LineSink& sink, proto::FollowRequest& request) {
  if (sink) std::ranges::for_each(reply.lines(), sink);
  request.set_after(sink && !reply.lines().empty() ? reply.lines().rbegin()->number() : reply.last_number());
  return request.after() == reply.last_number();
}

}  // namespace

JobClient::JobClient(const std::filesystem::path& credentials)
    : channel_(std::make_shared<ControllerChannel>(credentials)) {}

void JobClient::Prepare() const {
  static_cast<void>(channel_->Call([](const ControllerChannel::Channel& channel) {
    grpc::ClientContext context;
    SetDeadline(context, kPrepareDeadline);
    proto::Job ignored;
    return Stub(channel).Get(&context, Id(0), &ignored);
  }));
}

proto::Job JobClient::Submit(proto::Submission submission) const {
  if (submission.key().empty()) submission.set_key(MakeToken());
  return Ask(*channel_, &Stub::Submit, submission);
}

proto::Job JobClient::Get(uint64_t job) const { return Ask(*channel_, &Stub::Get, Id(job)); }

proto::JobList JobClient::List(int32_t limit, uint64_t before) const {
  proto::ListRequest request;
  request.set_limit(limit);
  request.set_before(before);
  return Ask(*channel_, &Stub::List, request);
}

proto::Job JobClient::Cancel(uint64_t job, bool now) const {
  proto::CancelRequest request;
  request.set_id(job);
  request.set_now(now);
  return Ask(*channel_, &Stub::Cancel, request);
}

proto::Job JobClient::Resume(uint64_t job) const { return Ask(*channel_, &Stub::Resume, Id(job)); }

proto::Job JobClient::Scale(const proto::ScaleRequest& request) const { return Ask(*channel_, &Stub::Scale, request); }

proto::NodeList JobClient::Nodes() const { return Ask(*channel_, &Stub::ListNodes, google::protobuf::Empty()); }

proto::Node JobClient::Drain(const std::string& node, bool undo) const {
  proto::DrainRequest request;
  request.set_node(node);
  request.set_undo(undo);
  return Ask(*channel_, &Stub::Drain, request);
}

proto::Job JobClient::ReadLog(uint64_t job, const LineSink& sink) const {
  proto::FollowRequest request;
  request.set_id(job);
  while (true) {
    const proto::FollowReply reply = Ask(*channel_, &Stub::Follow, request);
    if (Advance(reply, sink, request)) return reply.job();
  }
}

proto::Job JobClient::Wait(uint64_t job, const LineSink& sink) const {
  proto::FollowRequest request;
  request.set_id(job);
  for (proto::FollowReply reply = Ask(*channel_, &Stub::Follow, request);;
       reply = AskUntilAnswered(*channel_, request)) {
    if (Advance(reply, sink, request) && HasEnded(reply.job())) return reply.job();
    request.set_wait(true);
  }
}

}  // namespace reins
