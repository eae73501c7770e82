#include "controller/agent/local_attempt.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/util/message_differencer.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "controller/agent/node_address.h"
#include "controller/client/credentials.h"
#include "proto/heartbeat.h"
#include "proto/lifeline.h"

namespace reins {
namespace {

// Of lines that the controller has not yet taken. Past it, the oldest are dropped.
constexpr size_t kMaxUnsentBytes = 256 << 10;
constexpr size_t kBytesBesideText = 16;
// NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
constexpr const char* kNcclHost = "NCCL_HOSTID";

std::vector<std::string> JobVariables(const proto::AttemptLaunch& launch, const Devices& devices) {
  std::map<std::string, std::string> values;
  const auto set = [&](const std::string& variable) {
    std::pair<std::string, std::string> parts = absl::StrSplit(variable, absl::MaxSplits('=', 1));
    values[parts.first] = std::move(parts.second);
  };
  for (char** variable = environ; *variable != nullptr; ++variable) set(*variable);
  values.erase(kCredentialsVariable);
  std::ranges::for_each(launch.submission().variables(), set);
  std::ranges::for_each(devices.Confinement(launch), set);
  values["PWD"] = launch.submission().working_directory();
  if (const std::optional<int> threads = devices.ThreadsPerWorker()) {
    values.try_emplace("OMP_NUM_THREADS", absl::StrCat(*threads));
  }
  // By default libgomp's idle threads spin for so long that a CPU worker runs ten times slower once another program
  // takes a core. It reads its settings as it is loaded, so the worker cannot change them itself.
  if (!values.contains("OMP_WAIT_POLICY")) values.try_emplace("GOMP_SPINCOUNT", "2000");
  if (devices.shares_gpus()) {
    values.try_emplace("NCCL_SOCKET_IFNAME", "lo");
    values.try_emplace("NCCL_IB_DISABLE", "1");
    values.erase(kNcclHost);
  }

  std::vector<std::string> variables;
  variables.reserve(values.size());
  for (const auto& [name, value] : values) variables.push_back(absl::StrCat(name, "=", value));
  return variables;
}

}  // namespace

Programs Programs::BesideThisOne() {
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe");
  return {self, self.parent_path() / "reins-worker"};
}

LocalAttempt::LocalAttempt(const proto::AttemptOrders& orders, const Programs& programs, const Devices& devices,
                           Seconds heartbeat_timeout, Seconds now)
    : timeout_(heartbeat_timeout), variables_(JobVariables(orders.launch(), devices)), mask_(variables_) {
  const proto::AttemptLaunch& attempt = orders.launch();
  report_.set_id(orders.id());
  *report_.mutable_devices() = attempt.devices();
  proto::ProcessLaunch launch;
  *launch.mutable_attempt() = attempt;
  launch.set_heartbeat_timeout_seconds(timeout_.count());
  launch.set_listen_on_tcp(!attempt.host().empty());
  launch.set_host(launch.listen_on_tcp() ? attempt.host() : NodeAddress().host);

  const int32_t first = attempt.first_rank() == 0 ? kDriverRank : attempt.first_rank();
  for (int32_t rank = first; rank < attempt.first_rank() + attempt.devices_size() && !report_.has_fault(); ++rank) {
    launch.set_rank(rank);
    if (rank != kDriverRank) devices.Seat(launch);
    ChildProcess::Start start{
        {programs.worker}, variables_, attempt.submission().working_directory(), launch.SerializeAsString()};
    if (rank == kDriverRank) start.command = {programs.reins, "driver"};
    if (devices.shares_gpus()) start.variables.push_back(absl::StrCat(kNcclHost, "=reins-", rank));
    try {
      const pid_t pid = members_.try_emplace(rank, std::move(start), now).first->second.process.pid();
      proto::Process& process = *report_.add_processes();
      process.set_rank(rank);
      process.set_pid(pid);
    } catch (const Error& error) {
      Blame(MakeFault(rank, absl::StrCat("did not start: ", error.what())));
    }
  }
}

void LocalAttempt::Obey(const proto::DriverOrders& orders) {
  proto::DriverOrders merged = orders;
  if (orders_.stop()) merged.set_stop(true);
  if (!orders_.abort().empty()) merged.set_abort(orders_.abort());
  if (google::protobuf::util::MessageDifferencer::Equals(merged, orders_)) return;
  orders_ = merged;
  ordered_at_.reset();
}

void LocalAttempt::Stop() {
  proto::DriverOrders orders = orders_;
  orders.set_stop(true);
  Obey(orders);
}

void LocalAttempt::Abandon(const std::string& how) {
  if (report_.done()) return;
  Blame(MakeFault(members_.empty() ? kDriverRank : members_.rbegin()->first, how, /*blameless=*/true));
  proto::DriverOrders orders = orders_;
  orders.set_abort("the job " + how);
  Obey(orders);
}

void LocalAttempt::AddSources(std::vector<pollfd>& sources) const {
  for (const auto& [rank, member] : members_) member.process.AddSources(sources);
}

bool LocalAttempt::Tend(Seconds now) {
  for (auto& [rank, member] : members_) {
    if (!member.process.ended()) Watch(rank, member, now);
  }
  KillWhatIsDue(now);
  if (!report_.done() &&
      std::ranges::all_of(members_, [](const auto& entry) { return entry.second.process.ended(); })) {
    report_.set_done(true);
    news_ = true;
  }
  return std::exchange(news_, false);
}

void LocalAttempt::Watch(int32_t rank, Member& member, Seconds now) {
  ChildProcess& process = member.process;
  for (const std::string& line : process.Look()) AddLine(rank, line);
  if (rank == kDriverRank) {
    HearDriver(member, now);
  } else {
    for (proto::Process told; ReceivePacket(process.lifeline(), told); news_ = true) {
      const auto own = std::ranges::find(*report_.mutable_processes(), rank, &proto::Process::rank);
      own->set_address(told.address());
    }
    // The driver sends a worker's heartbeats, but cannot before it is listening.
    if (!process.stopped()) member.heard_at = now;
  }

  if (const std::optional<std::string> failure = process.Failure()) {
    Blame(MakeFault(rank, *failure));
  } else if (process.ended() && rank == kDriverRank && !report_.driver().has_result()) {
    Blame(MakeFault(rank, "exited without a result"));
  } else if (!process.ended() && now - member.heard_at > timeout_) {
    Blame(MakeFault(rank, absl::StrCat("answered no heartbeat for ", timeout_.count(), " s")));
    process.Kill();
  }
}

void LocalAttempt::HearDriver(Member& driver, Seconds now) {
  if (!ordered_at_ || now - *ordered_at_ >= HeartbeatInterval(timeout_)) {
    SendPacket(driver.process.lifeline(), orders_);
    ordered_at_ = now;
  }
  for (proto::DriverState state; ReceivePacket(driver.process.lifeline(), state); driver.heard_at = now) {
    if (state.has_result()) state.mutable_result()->set_message(mask_.Apply(state.result().message()));
    if (state.has_fault()) Blame(state.fault());
    news_ |= !google::protobuf::util::MessageDifferencer::Equals(state, report_.driver());
    *report_.mutable_driver() = state;
  }
}

// Otherwise the driver has dismissed them, and they run their exit handlers, where profilers write their reports.
bool LocalAttempt::WorkersAreDoomed() const {
  const proto::DriverState& driver = report_.driver();
  const bool never_loaded = driver.has_result() && driver.progress().device().empty();
  return !orders_.abort().empty() || !driver.result().message().empty() || never_loaded;
}

void LocalAttempt::KillWhatIsDue(Seconds now) {
  if (!WorkersAreDoomed() && !report_.driver().has_result()) return;
  if (!ending_since_) ending_since_ = now;
  const Seconds waited = now - *ending_since_;
  for (const auto& [rank, member] : members_) {
    const ChildProcess& process = member.process;
    if (process.ended()) continue;
    if (rank == kDriverRank) {
      if (process.stopped() || waited >= kAbortGrace + Seconds(1)) process.Kill();
    } else if (WorkersAreDoomed() || waited >= timeout_) {
      Blame(MakeFault(rank, absl::StrCat("did not exit within ", timeout_.count(), " s")));
      process.Kill();
    }
  }
}

// What follows from the attempt's end is not its cause.
void LocalAttempt::Blame(const proto::Fault& fault) {
  if (report_.has_fault() || WorkersAreDoomed()) return;
  *report_.mutable_fault() = fault;
  news_ = true;
}

void LocalAttempt::AddLine(int32_t rank, const std::string& text) {
  proto::AttemptReport::Line& line = *report_.add_lines();
  line.set_rank(rank);
  line.set_text(mask_.Apply(text));
  line_bytes_ += line.text().size() + kBytesBesideText;
  if (line_bytes_ > kMaxUnsentBytes) DropLines((report_.lines_size() + 1) / 2);
  news_ = true;
}

void LocalAttempt::Acknowledge(int64_t lines) {
  DropLines(static_cast<int>(std::max<int64_t>(0, lines - report_.earlier_lines())));
}

void LocalAttempt::DropLines(int count) {
  for (int i = 0; i < count; ++i) line_bytes_ -= report_.lines(i).text().size() + kBytesBesideText;
  report_.mutable_lines()->DeleteSubrange(0, count);
  report_.set_earlier_lines(report_.earlier_lines() + count);
}

}  // namespace reins
