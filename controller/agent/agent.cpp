#include "controller/agent/agent.h"

#include <absl/strings/str_cat.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <future>
#include <set>

#include "base/error.h"
#include "base/secrets.h"
#include "controller/client/controller_channel.h"
#include "proto/agent.grpc.pb.h"
#include "proto/heartbeat.h"
#include "proto/rpc.h"

namespace reins {
namespace {

// A child's exit and a departure wake nothing, so they are looked for.
constexpr int kBusyPollMilliseconds = 10;
constexpr int kIdlePollMilliseconds = 100;
// Gathers a fast job's steps into fewer reports.
constexpr Seconds kLeastReportInterval{0.02};

// One call of Sync, on a thread of its own. It writes to `wake` when it has ended. With no `address` it looks for one,
// which may take a name server's time.
class SyncCall {
 public:
  SyncCall(ControllerChannel& controller, proto::NodeReport report, std::optional<NodeAddress> address,
           Seconds deadline, int wake)
      : report_(std::move(report)), address_(std::move(address)) {
    SetDeadline(context_, deadline);
    status_ = std::async(std::launch::async, [this, &controller, wake] {
      const grpc::Status status = controller.Call([&](const std::shared_ptr<grpc::ChannelInterface>& channel) {
        try {
          if (!address_) address_ = NodeAddress::Towards(controller.address());
        } catch (const Error& error) {
          return grpc::Status(grpc::StatusCode::UNAVAILABLE, error.what());
        }
        proto::NodeReport whole = report_;
        address_->Describe(*whole.mutable_node());
        return proto::Nodes::Stub(channel).Sync(&context_, whole, &orders_);
      });
      ended_ = true;
      eventfd_write(wake, 1);
      return status;
    });
  }
  ~SyncCall() { context_.TryCancel(); }

  bool ended() const { return ended_; }
  grpc::Status TakeStatus() { return status_.get(); }
  const proto::NodeReport& report() const { return report_; }
  const proto::NodeOrders& orders() const { return orders_; }
  const std::optional<NodeAddress>& address() const { return address_; }

 private:
  const proto::NodeReport report_;
  std::optional<NodeAddress> address_;
  grpc::ClientContext context_;
  proto::NodeOrders orders_;
  std::atomic<bool> ended_ = false;
  std::future<grpc::Status> status_;  // Last, so that its destructor waits while the rest is there.
};

class Agent {
 public:
  Agent(const AgentSettings& settings, ControllerChannel& controller)
      : settings_(settings), controller_(controller), name_(settings.name), address_(settings.address) {}

  ~Agent() {
    call_.reset();
    close(wake_);
  }

  void Run(const std::atomic<Departure>& departure) {
    while (!gone_) {
      Depart(departure);
      const Seconds now = clock_.Now();
      if (call_ && call_->ended()) EndCall(now);
      for (auto& [id, attempt] : attempts_) news_ |= attempt.Tend(now);
      std::erase_if(attempts_,
                    [&](const auto& entry) { return entry.second.report().done() && !ordered_.contains(entry.first); });
      if (now - answered_at_ > timeout_) LoseController();
      if (now >= next_call_at_) BeginCall(now);
      Sleep();
    }
  }

 private:
  void Depart(Departure departure) {
    if (std::exchange(departure_, departure) != departure) {
      news_ = true;
      if (!attempts_.empty() && departure == Departure::kOnceSaved) {
        settings_.log("Leaving once this node's jobs have saved. Interrupt again to end them at once");
      }
    }
    for (auto& [id, attempt] : attempts_) {
      if (departure == Departure::kOnceSaved) attempt.Stop();
      if (departure == Departure::kAtOnce) attempt.Abandon("was ended with its agent");
    }
  }

  void LoseController() {
    const std::string how = absl::StrCat("has lost its controller: no heartbeat came for ", timeout_.count(), " s");
    // A node that is leaving lets its sound jobs save: the controller is often ended together with it.
    const bool stays = departure_ == Departure::kStay;
    if (stays && std::exchange(joined_, false)) {
      settings_.log(
          absl::StrCat("Node ", name_, " ", how, attempts_.empty() ? "" : ". Its jobs are ended, and will restart"));
    }
    for (auto& [id, attempt] : attempts_) {
      if (stays || attempt.report().has_fault()) attempt.Abandon(how);
    }
  }

  // News overtakes a call that the controller is holding.
  void BeginCall(Seconds now) {
    if (call_ && !(news_ && call_->report().orders_fingerprint() != 0)) return;
    proto::NodeReport report;
    report.set_protocol(kProtocol);
    report.set_instance(instance_);
    report.set_sequence(++sequence_);
    report.set_age_seconds(now.count());
    report.set_leaving(departure_ != Departure::kStay);
    report.set_orders_fingerprint(std::exchange(news_, false) ? 0 : fingerprint_);
    if (!measured_at_ || now - *measured_at_ >= HeartbeatInterval(timeout_)) {
      node_.Clear();
      settings_.devices.Describe(node_);
      measured_at_ = now;
    }
    *report.mutable_node() = node_;
    report.mutable_node()->set_name(name_);
    report.mutable_node()->set_version(REINS_VERSION);
    for (const auto& [id, attempt] : attempts_) *report.add_attempts() = attempt.report();
    call_.reset();
    call_.emplace(controller_, std::move(report), address_, std::min(timeout_ / 3, kLongestCall), wake_);
    if (call_->report().orders_fingerprint() == 0) next_call_at_ = now + kLeastReportInterval;
  }

  void EndCall(Seconds now) {
    const grpc::Status status = call_->TakeStatus();
    if (status.ok()) {
      answered_at_ = now;
      complaint_.clear();
      address_ = call_->address();
      Obey(call_->report(), call_->orders(), now);
    } else {
      // A controller that is not this node's own cannot refuse it, since its certificate is another.
      if (status.error_code() == grpc::StatusCode::INVALID_ARGUMENT) ThrowIfFailed(status);
      if (complaint_.empty()) settings_.log((complaint_ = controller_.Explain(status)) + ". Trying again");
      news_ = true;
      next_call_at_ = now + HeartbeatInterval(timeout_) / 4;
      gone_ = call_->report().leaving() &&
              std::ranges::all_of(attempts_, [](const auto& entry) { return entry.second.report().done(); });
    }
    call_.reset();
  }

  void Obey(const proto::NodeReport& report, const proto::NodeOrders& orders, Seconds now) {
    for (const proto::AttemptReport& sent : report.attempts()) {
      const auto attempt = attempts_.find(sent.id());
      if (attempt != attempts_.end()) attempt->second.Acknowledge(sent.earlier_lines() + sent.lines_size());
    }
    fingerprint_ = orders.fingerprint();
    timeout_ = Seconds(orders.heartbeat_timeout_seconds());
    gone_ = orders.dismissed();
    if (!orders.name().empty() && (!std::exchange(joined_, true) || orders.name() != name_)) {
      name_ = orders.name();
      settings_.log(absl::StrCat("Joined as ", name_, ", with ", node_.devices_size(), " x ", node_.devices(0).name()));
    }

    ordered_.clear();
    for (const proto::AttemptOrders& order : orders.attempts()) {
      ordered_.insert(order.id());
      if (order.has_launch()) {
        attempts_.try_emplace(order.id(), order, settings_.programs, settings_.devices, timeout_, now);
        const proto::AttemptLaunch& launch = order.launch();
        const bool generator = launch.first_rank() >= launch.needs().nodes() * launch.needs().devices_per_node();
        settings_.log(absl::StrCat("Starting job ", launch.job(), ", attempt ", launch.number(),
                                   generator ? absl::StrCat(", generator ", launch.first_rank()) : ""));
      }
      if (attempts_.contains(order.id())) attempts_.at(order.id()).Obey(order.driver());
    }
    for (auto& [id, attempt] : attempts_) {
      if (!ordered_.contains(id)) attempt.Abandon("was ended, since its controller has given up this attempt");
    }
  }

  void Sleep() const {
    std::vector<pollfd> sources{{.fd = wake_, .events = POLLIN}};
    for (const auto& [id, attempt] : attempts_) attempt.AddSources(sources);
    const bool idle = attempts_.empty() && call_ && !news_;
    poll(sources.data(), sources.size(), idle ? kIdlePollMilliseconds : kBusyPollMilliseconds);
    eventfd_t ignored = 0;
    eventfd_read(wake_, &ignored);
  }

  static constexpr Seconds kLongestCall{10};

  const AgentSettings& settings_;
  ControllerChannel& controller_;
  const std::string instance_ = MakeToken();
  const int wake_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  const AwakeClock clock_{Seconds(3)};

  std::string name_;
  std::optional<NodeAddress> address_;  // It stays once the controller knows it.
  Seconds timeout_ = kDefaultHeartbeatTimeout;
  Departure departure_ = Departure::kStay;
  bool joined_ = false;
  bool gone_ = false;
  proto::Node node_;
  std::optional<Seconds> measured_at_;

  std::map<std::string, LocalAttempt> attempts_;
  std::set<std::string> ordered_;
  bool news_ = true;

  std::optional<SyncCall> call_;
  uint64_t sequence_ = 0;
  uint64_t fingerprint_ = 0;
  Seconds answered_at_{0};
  Seconds next_call_at_{0};
  std::string complaint_;  // Of the calls that have failed since the last that did not.
};

}  // namespace

void RunAgent(const AgentSettings& settings, ControllerChannel& controller, const std::atomic<Departure>& departure) {
  Agent(settings, controller).Run(departure);
}

}  // namespace reins
