#include "workers/rendezvous.h"

#include <condition_variable>
#include <map>
#include <mutex>

#include "base/error.h"
#include "proto/rpc.h"
#include "proto/worker.grpc.pb.h"

namespace reins {
namespace {

using google::protobuf::Empty;

// The watchdog names a rank that is late. This only frees the threads that wait for a generator which was lost.
constexpr Seconds kPatience{1800};

class RendezvousService final : public proto::Rendezvous::Service {
 public:
  grpc::Status Set(grpc::ServerContext*, const proto::Entry* entry, Empty*) override {
    const std::lock_guard lock(mutex_);
    values_[entry->key()] = entry->value();
    changed_.notify_all();
    return grpc::Status::OK;
  }

  grpc::Status Get(grpc::ServerContext* context, const proto::Entry* wanted, proto::Entry* found) override {
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, kCancelPollInterval, [&] { return values_.contains(wanted->key()); })) {
      if (context->IsCancelled()) return grpc::Status::CANCELLED;
    }
    found->set_value(values_.at(wanted->key()));
    return grpc::Status::OK;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

class RemoteRendezvous final : public Rendezvous {
 public:
  RemoteRendezvous(const std::string& address, const Access& access) : stub_(Connect(address, access)) {}

  void Set(const std::string& key, const std::string& value) override { Ask(&Stub::Set, key, value); }
  std::string Get(const std::string& key) override { return Ask(&Stub::Get, key, "").value(); }

 private:
  using Stub = proto::Rendezvous::Stub;

  template <typename Reply>
  Reply Ask(grpc::Status (Stub::*method)(grpc::ClientContext*, const proto::Entry&, Reply*), const std::string& key,
            const std::string& value) {
    proto::Entry entry;
    entry.set_key(key);
    entry.set_value(value);
    grpc::ClientContext context;
    SetDeadline(context, kPatience);
    Reply reply;
    const grpc::Status status = (stub_.*method)(&context, entry, &reply);
    if (!status.ok()) throw TransientError("cannot meet the other workers at worker 0: " + status.error_message());
    return reply;
  }

  Stub stub_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeRendezvousService() { return std::make_unique<RendezvousService>(); }

std::shared_ptr<Rendezvous> ConnectToRendezvous(const std::string& address, const Access& access) {
  return std::make_shared<RemoteRendezvous>(address, access);
}

}  // namespace reins
