#include "controller/controller.h"

#include <absl/strings/str_cat.h>

#include <map>
#include <mutex>

#include "base/error.h"
#include "controller/job_runner.h"
#include "proto/job.grpc.pb.h"
#include "proto/rpc.h"

namespace reins {
namespace {

using google::protobuf::Empty;
using grpc::ServerContext;
using grpc::Status;
using proto::JobUpdate;

static_assert(JobUpdate::Event::PROGRESS == static_cast<int>(JobEvent::kProgress) &&
              JobUpdate::Event::DEVICE == static_cast<int>(JobEvent::kDevice) &&
              JobUpdate::Event::FIRST_TOKEN == static_cast<int>(JobEvent::kFirstToken));
static_assert(JobUpdate::Result::FINISHED == static_cast<int>(Outcome::kFinished) &&
              JobUpdate::Result::STOPPED == static_cast<int>(Outcome::kStopped) &&
              JobUpdate::Result::DEADLINE == static_cast<int>(Outcome::kDeadline));

JobUpdate Encode(const JobEvent& event) {
  JobUpdate update;
  update.mutable_event()->set_kind(static_cast<JobUpdate::Event::Kind>(event.kind));
  update.mutable_event()->set_text(event.text);
  return update;
}

JobUpdate Encode(const JobResult& result) {
  JobUpdate update;
  JobUpdate::Result& message = *update.mutable_result();
  message.set_outcome(static_cast<JobUpdate::Result::Outcome>(result.outcome));
  message.set_steps(result.steps);
  message.set_log_folder(result.log_folder);
  message.set_model_folder(result.model_folder);
  for (const Metrics& step : result.step_metrics) {
    message.add_step_metrics()->mutable_metrics()->insert(step.begin(), step.end());
  }
  return update;
}

class JobService final : public proto::Jobs::Service {
 public:
  explicit JobService(Node node) : node_(std::move(node)) {}

  Status Submit(ServerContext*, const proto::SubmitRequest* request, proto::JobId* reply) override {
    return Handle([&] {
      const Seconds launch = SteadyClock().Now() - Seconds(request->seconds_since_launch());
      auto job = std::make_unique<JobRunner>(ParseJobConfig(request->resolved_config()), launch, node_);
      const std::lock_guard lock(mutex_);
      reply->set_id(jobs_.size() + 1);
      jobs_[reply->id()] = std::move(job);
    });
  }

  Status Watch(ServerContext* context, const proto::JobId* id, grpc::ServerWriter<JobUpdate>* updates) override {
    return Handle([&] {
      JobRunner& job = Find(*id);
      for (size_t sent = 0; !context->IsCancelled();) {
        const JobRunner::News news = job.AwaitNews(sent, kCancelPollInterval);
        for (const JobEvent& event : news.events) updates->Write(Encode(event));
        sent += news.events.size();
        if (news.failure) std::rethrow_exception(news.failure);
        if (news.result) {
          updates->Write(Encode(*news.result));
          return;
        }
      }
    });
  }

  Status Stop(ServerContext*, const proto::JobId* id, Empty*) override {
    return Handle([&] { Find(*id).Stop(); });
  }

  Status Cancel(ServerContext*, const proto::JobId* id, Empty*) override {
    return Handle([&] { Find(*id).Cancel(); });
  }

 private:
  JobRunner& Find(const proto::JobId& id) {
    const std::lock_guard lock(mutex_);
    const auto job = jobs_.find(id.id());
    if (job == jobs_.end()) throw InputError(absl::StrCat("there is no job ", id.id()));
    return *job->second;
  }

  const Node node_;
  std::mutex mutex_;
  std::map<uint64_t, std::unique_ptr<JobRunner>> jobs_;  // None is ever removed.
};

}  // namespace

std::unique_ptr<grpc::Service> MakeController(Node node) { return std::make_unique<JobService>(std::move(node)); }

}  // namespace reins
