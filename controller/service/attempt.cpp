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
// These two keep a driver's orders within one packet.
constexpr size_t kMostListedLosses = 64;
constexpr size_t kLongestListedCause = 300;

bool HasOneWorker(const proto::Job& job) { return TrainersOf(job) == 1 && job.needs().generators() == 0; }

std::string NodeOf(const proto::Job& job, int32_t rank) {
  const auto generator = std::ranges::find(job.generators(), rank, &proto::Generator::rank);
  if (generator != job.generators().end()) return generator->node();
  return job.shares(std::clamp(rank / job.shares(0).devices_size(), 0, job.shares_size() - 1)).node();
}

bool HasGenerator(const proto::StoredJob& job, int32_t rank) {
  return job.attempt().generator_instances().contains(rank);
}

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

std::vector<std::string> Attempt::Hear(proto::StoredJob& job, const Part& part, const proto::AttemptReport* report,
                                       double now) {
  PartState& own = parts_[part.first_rank];
  if (report == nullptr) {
    own.done |= !job.attempt().abort().empty();  // It was never launched, and now will not be.
    own.heard = true;
    return {};
  }
  std::vector<std::string> log = HearLines(job.job(), own, *report);
  own.heard = own.launched = true;
  own.done |= report->done();

  for (const proto::Process& process : report->processes()) {
    members_[process.rank()].pid = process.pid();
    members_[process.rank()].address = process.address();
  }
  if (report->has_fault()) Blame(job, part, report->fault());
  if (report->has_driver()) HearDriver(job, report->driver(), now);
  if (part.first_rank == 0 && own.done && job.attempt().abort().empty()) {
    job.mutable_attempt()->set_abort("the job has ended");
  }
  return log;
}

std::vector<std::string> Attempt::HearLines(const proto::Job& job, PartState& part,
                                            const proto::AttemptReport& report) {
  std::vector<std::string> log;
  if (part.heard && report.earlier_lines() > part.lines) {
    log.push_back(absl::StrCat("(", report.earlier_lines() - part.lines, " lines came too fast to be kept)"));
  }
  int64_t number = report.earlier_lines();
  for (const proto::AttemptReport::Line& line : report.lines()) {
    if (++number <= part.lines) continue;
    std::deque<std::string>& last = members_[line.rank()].last_lines;
    last.push_back(line.text().substr(0, kLongestQuotedLine));
    if (last.size() > kLastLines) last.pop_front();
    const std::string worker = HasOneWorker(job) ? "worker: " : absl::StrCat("worker ", line.rank(), ": ");
    log.push_back(line.rank() == kDriverRank ? line.text() : worker + line.text());
  }
  part.lines = std::max(part.lines, number);
  return log;
}

void Attempt::HearDriver(proto::StoredJob& job, const proto::DriverState& driver, double now) {
  Merge(driver.progress(), *job.mutable_job(), now);
  if (driver.has_result()) result_ = driver.result();
  if (driver.generator_tensor() > 0 && job.job().needs().generators() > 0) {
    job.mutable_job()->set_generator_tensor(driver.generator_tensor());
  }
  for (const proto::Fault& fault : driver.given_up()) {
    if (HasGenerator(job, fault.rank())) ended_generators_.try_emplace(fault.rank(), Explain(job.job(), fault));
  }
  for (const int32_t rank : driver.retired()) {
    if (HasGenerator(job, rank)) ended_generators_.try_emplace(rank);
  }
}

void Attempt::LosePart(proto::StoredJob& job, const Part& part, const std::string& why) {
  PartState& own = parts_[part.first_rank];
  if (std::exchange(own.done, true) && !part.generator) return;
  // A node that was never heard went while the controller was down, and most likely with it. A lost node takes no
  // replacement, so it cannot make generators die in a row.
  Blame(job, part,
        MakeFault(part.first_rank, "was lost with its node, which " + why,
                  /*blameless=*/!own.heard || !own.launched || part.generator));
}

bool Attempt::GiveUpIfStuck(const proto::StoredJob& job, Seconds heartbeat_timeout, Seconds now) {
  if (!Ending(job) || Ended(job)) return false;
  if (!ending_since_) ending_since_ = now;
  if (now - *ending_since_ <= heartbeat_timeout + 2 * kAbortGrace) return false;  // By then its agents have killed all.
  for (const Part& part : PartsOf(job)) parts_[part.first_rank].done = true;
  return true;
}

void Attempt::Blame(proto::StoredJob& job, const Part& part, const proto::Fault& fault) {
  if (part.generator) {
    ended_generators_.try_emplace(part.first_rank, Explain(job.job(), fault));
    return;
  }
  // When a trainer goes, its peers and the driver may fail before its own node has told why.
  const bool unexplained = result_ && result_->kind() == Result::TRANSIENT && !fault.blameless();
  if (fault_ || (!job.attempt().abort().empty() && !unexplained)) return;
  fault_ = Explain(job.job(), fault);
  job.mutable_attempt()->set_abort(fault_->message);
}

Verdict Attempt::Explain(const proto::Job& job, const proto::Fault& fault) {
  const int32_t rank = fault.rank();
  const std::string node = NodeOf(job, rank);
  const int64_t pid = members_[rank].pid;
  std::string name = rank < TrainersOf(job) ? "reins-worker" : "generator";
  if (!HasOneWorker(job)) absl::StrAppend(&name, " ", rank);
  return {.message = absl::StrCat(rank == kDriverRank ? "the job's driver" : name,
                                  pid > 0 ? absl::StrCat(" (pid ", pid, ")") : "", " on ", node, " ", fault.how(),
                                  LastLines(rank, /*or_the_jobs=*/rank < TrainersOf(job))),
          .blameless = fault.blameless(),
          .node = node};
}

// A sound worker logs nothing, and then the driver's lines at least tell where the job was.
std::string Attempt::LastLines(int32_t rank, bool or_the_jobs) {
  const bool own = !members_[rank].last_lines.empty() || !or_the_jobs;
  const std::deque<std::string>& lines = members_[own ? rank : kDriverRank].last_lines;
  if (lines.empty()) return "";
  std::string text = own ? ". Its last log lines:" : ". The job's last log lines:";
  for (size_t i = own ? 0 : lines.size() - std::min(lines.size(), kLastLinesOfTheJob); i < lines.size(); ++i) {
    absl::StrAppend(&text, "\n  ", lines[i]);
  }
  return text;
}

void Attempt::ForgetGenerators(const proto::StoredJob& job) {
  const auto gone = [&](const auto& entry) {
    return entry.first >= TrainersOf(job.job()) && !HasGenerator(job, entry.first);
  };
  std::erase_if(parts_, gone);
  std::erase_if(members_, gone);
  while (ended_generators_.size() > kMostListedLosses) ended_generators_.erase(ended_generators_.begin());
}

bool Attempt::Launched(const Part& part) const {
  const auto state = parts_.find(part.first_rank);
  return state != parts_.end() && state->second.launched;
}

proto::DriverOrders Attempt::Orders(const proto::StoredJob& job, const Part& part) const {
  using Worker = proto::DriverOrders::Worker;
  proto::DriverOrders orders;
  orders.set_stop(job.attempt().stop());
  orders.set_abort(job.attempt().abort());
  if (part.first_rank != 0) return orders;  // It has no driver.

  const auto list = [&](int32_t rank, const std::string& node, Worker::State state) -> Worker& {
    Worker& worker = *orders.add_workers();
    worker.set_rank(rank);
    worker.set_node(node);
    worker.set_state(state);
    if (const auto member = members_.find(rank); member != members_.end()) worker.set_address(member->second.address);
    return worker;
  };
  for (int32_t rank = 0; rank < TrainersOf(job.job()); ++rank) {
    list(rank, NodeOf(job.job(), rank), Worker::ACTIVE);
  }
  for (const proto::Generator& generator : job.job().generators()) {
    list(generator.rank(), generator.node(), generator.leaving() ? Worker::LEAVING : Worker::ACTIVE);
  }
  for (const auto& [rank, end] : ended_generators_) {
    if (HasGenerator(job, rank)) continue;
    list(rank, end.node, Worker::LOST).set_cause(end.message.substr(0, kLongestListedCause));
  }
  std::ranges::sort(*orders.mutable_workers(), {}, &Worker::rank);
  return orders;
}

std::optional<Verdict> Attempt::Ended(const proto::StoredJob& job) const {
  const auto done = [&](const Part& part) {
    const auto state = parts_.find(part.first_rank);
    return state != parts_.end() && state->second.done;
  };
  if (!Ending(job) || !std::ranges::all_of(PartsOf(job), done)) return std::nullopt;
  if (result_ && result_->kind() != Result::TRANSIENT) return Verdict{result_->kind(), result_->message()};
  if (fault_) return fault_;
  return Verdict{.message = result_ ? result_->message() : job.attempt().abort(),
                 .node = job.job().shares_size() == 1 ? job.job().shares(0).node() : ""};
}

}  // namespace reins
