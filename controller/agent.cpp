#include "controller/agent.h"

#include "controller/worker_process.h"
#include "proto/agent.grpc.pb.h"
#include "proto/rpc.h"

namespace reins {
namespace {

class AgentService final : public proto::Agent::Service {
 public:
  explicit AgentService(std::filesystem::path worker_program) : worker_program_(std::move(worker_program)) {}

  grpc::Status RunWorker(grpc::ServerContext* context, const proto::RunWorkerRequest* request,
                         grpc::ServerWriter<proto::WorkerEvent>* events) override {
    return Handle([&] {
      WorkerProcess worker(worker_program_, Seconds(request->heartbeat_timeout_seconds()));
      proto::WorkerEvent event;
      event.set_started_pid(worker.pid());
      events->Write(event);
      while (!context->IsCancelled() && !event.has_ended()) {
        const WorkerProcess::News news = worker.TakeNews(kCancelPollInterval);
        if (news.began_listening) {
          event.set_listening_at(worker.Address());
          events->Write(event);
        }
        for (const std::string& line : news.log_lines) {
          event.set_log_line(line);
          events->Write(event);
        }
        if (news.ended) {
          event.set_ended(*news.ended);
          events->Write(event);
        }
      }
    });
  }

 private:
  std::filesystem::path worker_program_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeAgent(std::filesystem::path worker_program) {
  return std::make_unique<AgentService>(std::move(worker_program));
}

}  // namespace reins
