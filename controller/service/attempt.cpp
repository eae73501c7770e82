#include "controller/service/attempt.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "proto/lifeline.h"

namespace reins {
namespace {

using Result = proto::DriverState::Result;

constexpr size_t kLastLines = 10;
constexpr size_t kLastLinesOfTheJob = 3;
constexpr size_t kLongestQuotedLine = 1000;

// A new attempt knows nothing of its checkpoint until it has a log folder.
void Merge(const proto::Progress& told, proto::Job& job, double now) {
  proto::Progress& progress = *job.mutable_progress();
  if (told.log_folder().empty()) {
    progress.set_device(told.device());
    return;
  }
  if (told.log_folder() != progress.log_folder()) job.add_log_folders(told.log_folder());
  if (told.step() != progress.step()) job.set_stepped_at(now);
  if (told.checkpoint_step() != progress.checkpoint_step()) job.set_checkpointed_at(now);
  auto metrics = std::move(*progress.mutable_metrics());
  progress = told;
  progress.mutable_metrics()->insert(metrics.begin(), metrics.end());  // Keeps the newer of two.
}

}  // namespace

std::string Attempt::IdOf(const proto::StoredJob& job) { return absl::StrCat(job.uid(), ".", job.job().attempts()); }

std::vector<std::string> Attempt::Hear(proto::StoredJob& job, int share, const proto::AttemptReport* report,
                                       double now) {
  Share& own = shares_.at(share);
  if (report == nullptr) {
    own.done |= !job.attempt().abort().empty();  // It was never launched, and now will not be.
    own.heard = true;
    return {};
  }
  std::vector<std::string> log;
  if (own.heard && report->earlier_lines() > own.lines) {
    log.push_back(absl::StrCat("(", report->earlier_lines() - own.lines, " lines came too fast to be kept)"));
  }
  int64_t number = report->earlier_lines();
  for (const proto::AttemptReport::Line& line : report->lines()) {
    if (++number <= own.lines) continue;
    std::deque<std::string>& last = members_[line.rank()].last_lines;
    last.push_back(line.text().substr(0, kLongestQuotedLine));
    if (last.size() > kLastLines) last.pop_front();
    const bool several = job.job().needs().nodes() * job.job().needs().devices_per_node() > 1;
    const std::string worker = several ? absl::StrCat("worker ", line.rank(), ": ") : "worker: ";
    log.push_back(line.rank() == kDriverRank ? line.text() : worker + line.text());
  }
  own = {.heard = true, .launched = true, .done = own.done || report->done(), .lines = std::max(own.lines, number)};

  for (const proto::Process& process : report->processes()) {
    members_[process.rank()].pid = process.pid();
    members_[process.rank()].address = process.address();
  }
  if (report->has_driver()) Merge(report->driver().progress(), *job.mutable_job(), now);
  if (report->has_fault()) Blame(job, report->fault());
  if (report->driver().has_result()) result_ = report->driver().result();
  if (share == 0 && own.done && job.attempt().abort().empty()) job.mutable_attempt()->set_abort("the job has ended");
  return log;
}

void Attempt::LoseShare(proto::StoredJob& job, int share, const std::string& why) {
  Share& own = shares_.at(share);
  if (std::exchange(own.done, true)) return;
  // A node that was never heard went while the controller was down, and most likely with it.
  Blame(job, MakeFault(share * job.job().needs().devices_per_node(), "was lost with its node, which " + why,
                       /*blameless=*/!own.heard || !own.launched));
}

bool Attempt::GiveUpIfStuck(const proto::StoredJob& job, Seconds heartbeat_timeout, Seconds now) {
  if (Ended(job) || (job.attempt().abort().empty() && !result_)) return false;
  if (!ending_since_) ending_since_ = now;
  if (now - *ending_since_ <= heartbeat_timeout + 2 * kAbortGrace) return false;  // By then its agents have killed all.
  for (Share& share : shares_) share.done = true;
  return true;
}

void Attempt::Blame(proto::StoredJob& job, const proto::Fault& fault) {
  if (!job.attempt().abort().empty()) return;
  const int32_t rank = fault.rank();
  const int share = std::clamp(rank / job.job().needs().devices_per_node(), 0, job.job().shares_size() - 1);
  const std::string& node = job.job().shares(share).node();
  const int64_t pid = members_[rank].pid;
  const bool several = job.job().needs().nodes() * job.job().needs().devices_per_node() > 1;
  const std::string message = absl::StrCat(
      rank == kDriverRank ? "the job's driver" : "reins-worker", several && rank >= 0 ? absl::StrCat(" ", rank) : "",
      pid > 0 ? absl::StrCat(" (pid ", pid, ")") : "", " on ", node, " ", fault.how(), LastLines(rank));
  fault_ = {.message = message, .blameless = fault.blameless(), .node = node};
  job.mutable_attempt()->set_abort(message);
}

// A sound worker logs nothing, and then the driver's lines at least tell where the job was.
std::string Attempt::LastLines(int32_t rank) {
  const bool own = !members_[rank].last_lines.empty();
  const std::deque<std::string>& lines = members_[own ? rank : kDriverRank].last_lines;
  if (lines.empty()) return "";
  std::string text = own ? ". Its last log lines:" : ". The job's last log lines:";
  for (size_t i = own ? 0 : lines.size() - std::min(lines.size(), kLastLinesOfTheJob); i < lines.size(); ++i) {
    absl::StrAppend(&text, "\n  ", lines[i]);
  }
  return text;
}

proto::DriverOrders Attempt::Orders(const proto::StoredJob& job) const {
  proto::DriverOrders orders;
  orders.set_stop(job.attempt().stop());
  orders.set_abort(job.attempt().abort());
  for (int32_t rank = 0; rank < job.job().needs().nodes() * job.job().needs().devices_per_node(); ++rank) {
    const auto member = members_.find(rank);
    orders.add_worker_addresses(member == members_.end() ? "" : member->second.address);
    proto::DriverOrders::Worker& worker = *orders.add_workers();
    worker.set_rank(rank);
    worker.set_address(orders.worker_addresses(rank));
    worker.set_node(job.job().shares(rank / job.job().needs().devices_per_node()).node());
  }
  return orders;
}

std::optional<Verdict> Attempt::Ended(const proto::StoredJob& job) const {
  if (!std::ranges::all_of(shares_, &Share::done)) return std::nullopt;
  if (result_ && result_->kind() != Result::TRANSIENT) return Verdict{result_->kind(), result_->message()};
  if (fault_) return fault_;
  return Verdict{.message = result_ ? result_->message() : job.attempt().abort(),
                 .node = shares_.size() == 1 ? job.job().shares(0).node() : ""};
}

}  // namespace reins
