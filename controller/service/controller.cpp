#include "controller/service/controller.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/error.h"
#include "controller/job_words.h"
#include "controller/service/job_life.h"
#include "controller/service/job_size.h"
#include "proto/heartbeat.h"

namespace reins {
namespace {

using proto::Job;

// A longer one is left to the next tick, so that submitting a sweep does not walk it once for each job.
constexpr size_t kShortQueue = 1000;

// Without the lines that it quotes, or the sentence that leads to them.
std::string Headline(const std::string& text) {
  const std::string line = text.substr(0, text.find('\n'));
  return line.ends_with(':') ? line.substr(0, line.rfind(". ")) : line;
}

}  // namespace

Controller::Controller(ControllerSettings settings, const Clock& awake, const Clock& wall)
    : settings_(std::move(settings)),
      awake_(awake),
      wall_(wall),
      store_(settings_.store),
      nodes_(store_, settings_.heartbeat_timeout, awake.Now()) {
  for (proto::StoredJob& job : store_.Unended()) {
    if (job.has_attempt()) attempts_.try_emplace(job.job().id());
    unended_[job.job().id()].Swap(&job);
  }
  if (!unended_.empty()) {
    settings_.log(absl::StrCat("Picking up ", attempts_.size(), " running and ", unended_.size() - attempts_.size(),
                               " queued jobs"));
  }
}

proto::Job Controller::Submit(const proto::Submission& submission) {
  proto::StoredJob job = NewJob(submission, Now());
  const std::lock_guard lock(mutex_);
  if (const std::optional<uint64_t> earlier = store_.FindByKey(submission.key())) {
    if (store_.SubmissionOf(*earlier).resolved_config() == submission.resolved_config()) return Load(*earlier).job();
    throw InputError(absl::StrCat("job ", *earlier, " has this key and another config; choose another key"));
  }
  if (unended_.size() >= kMaxUnendedJobs) throw Error(absl::StrCat("the queue is full, at ", kMaxUnendedJobs, " jobs"));
  store_.Add(submission, job);
  job.mutable_job()->set_reason("it has just joined a long queue");
  unended_[job.job().id()] = job;
  schedule_at_ = 0;
  if (unended_.size() <= kShortQueue) Settle();
  return Load(job.job().id()).job();
}

proto::Job Controller::Cancel(uint64_t id, bool at_once) {
  const std::lock_guard lock(mutex_);
  proto::StoredJob job = Load(id);
  CancelJob(job, at_once, Now());
  Save(job);
  // The queue can wait for the next tick, so that cancelling a whole sweep does not walk it once for each job.
  if (job.has_attempt()) Settle();
  return Load(id).job();
}

proto::Job Controller::Resume(uint64_t id) {
  const std::lock_guard lock(mutex_);
  proto::StoredJob job = Load(id);
  ResumeJob(job, Now());
  Save(job);
  Settle();
  return Load(id).job();
}

proto::Job Controller::Scale(const proto::ScaleRequest& request) {
  const uint64_t id = request.id();
  const std::lock_guard lock(mutex_);
  proto::StoredJob job = Load(id);
  const std::string line = ScaleJob(job, request, store_.SubmissionOf(id).resolved_config());
  if (!line.empty() && job.has_attempt() && (request.has_nodes() || request.has_devices_per_node())) {
    if (const std::optional<std::string> obstacle = Obstacle(StartOf(job, job.job().needs().kind()), OpenNodes())) {
      throw InputError(
          absl::StrCat("job ", id, " keeps its size, since it could not start at the new one: ", *obstacle));
    }
  }
  Save(job);
  if (!line.empty()) AddToLog(job, {line});
  Settle();
  return Load(id).job();
}

proto::Node Controller::Drain(const std::string& name, bool undo) {
  RequireNodeName(name);
  const std::lock_guard lock(mutex_);
  if (!nodes_.entries().contains(name)) throw InputError("there is no node " + name + "; `reins nodes` lists them");
  nodes_.SetDrained(name, !undo);
  schedule_at_ = 0;
  Settle();
  return Describe(nodes_.entries().at(name));
}

proto::NodeOrders Controller::Sync(const proto::NodeReport& report) {
  std::unique_lock lock(mutex_);
  proto::NodeOrders orders;
  std::string name;
  if (NodeEntry* entry = nodes_.Admit(report, awake_.Now())) {
    name = entry->node.name();
    if (report.sequence() > entry->sequence) Hear(*entry, report);
    if (entry->leaving && report.attempts().empty() && TenantsOf(*entry).empty()) {
      nodes_.Dismiss(name);
      settings_.log(absl::StrCat("Node ", name, " has left"));
      orders.set_dismissed(true);
    }
  } else {
    orders.set_dismissed(report.leaving());
  }

  const auto has_news = [&] {
    const NodeEntry* entry = nodes_.FindLiving(name, report.instance());
    if (entry != nullptr) orders = OrdersFor(*entry);
    orders.set_fingerprint(std::hash<std::string>()(orders.SerializeAsString()) | 1U);
    return orders.fingerprint() != report.orders_fingerprint() || closed_ ||
           (entry != nullptr && entry->sequence != report.sequence());
  };
  const Seconds interval = HeartbeatInterval(settings_.heartbeat_timeout);
  if (name.empty()) {
    // It asks again soon, whatever it was told before.
    if (!report.leaving()) orders_changed_.wait_for(lock, interval / 4, [&] { return closed_; });
  } else {
    orders_changed_.wait_for(lock, interval, has_news);
  }
  orders.set_heartbeat_timeout_seconds(settings_.heartbeat_timeout.count());
  return orders;
}

void Controller::Hear(NodeEntry& entry, const proto::NodeReport& report) {
  const std::string name = entry.node.name();
  if (entry.sequence == 0 || entry.lost) settings_.log(absl::StrCat("Node ", name, " has joined"));
  std::set<int32_t> in_use;
  for (const proto::AttemptReport& attempt : report.attempts()) {
    if (!attempt.done()) in_use.insert(attempt.devices().begin(), attempt.devices().end());
  }
  bool changed = entry.sequence == 0 || entry.lost || entry.leaving != report.leaving() || entry.in_use != in_use;
  if (changed) schedule_at_ = 0;
  entry = {report.node(), report.instance(), report.sequence(), awake_.Now(), report.leaving(), false, in_use};
  entry.node.set_name(name);
  entry.node.set_heard_at(Now());

  for (const auto& [id, part] : TenantsOf(entry)) {
    proto::StoredJob& job = unended_.at(id);
    const auto own = std::ranges::find(report.attempts(), IdOf(job, part), &proto::AttemptReport::id);
    const auto known = [&] {
      return std::tuple(job.job().progress().log_folder(), job.attempt().abort(), job.job().generator_tensor());
    };
    const auto before = known();
    Attempt& attempt = attempts_.at(id);
    const bool sound = !attempt.fault();
    const std::vector<std::string> lines =
        attempt.Hear(job, part, own == report.attempts().end() ? nullptr : &*own, Now());
    if (!lines.empty() || known() != before) AddToLog(job, lines);
    if (sound && attempt.fault()) {
      settings_.log(absl::StrCat("Job ", id, " has a fault: ", Headline(attempt.fault()->message)));
    }
    changed |= report.orders_fingerprint() == 0;  // A bare heartbeat must not wake the call of every other node.
  }
  if (changed) Settle();
}

proto::NodeOrders Controller::OrdersFor(const NodeEntry& entry) {
  proto::NodeOrders orders;
  orders.set_name(entry.node.name());
  for (const auto& [id, part] : TenantsOf(entry)) {
    const proto::StoredJob& job = unended_.at(id);
    proto::AttemptOrders& order = *orders.add_attempts();
    order.set_id(IdOf(job, part));
    *order.mutable_driver() = attempts_.at(id).Orders(job, part);
    if (attempts_.at(id).Launched(part) || !job.attempt().abort().empty()) continue;
    *order.mutable_launch() = LaunchOf(job, part, store_.SubmissionOf(id), Now());
    // No other node can join a private cluster.
    const bool networked = settings_.store && (job.job().shares_size() > 1 || job.job().needs().generators() > 0);
    if (networked) order.mutable_launch()->set_host(entry.node.address());
  }
  return orders;
}

std::vector<Controller::Tenant> Controller::TenantsOf(const NodeEntry& entry) const {
  std::vector<Tenant> tenants;
  for (const auto& [id, attempt] : attempts_) {
    for (Part& part : PartsOf(unended_.at(id), entry.instance)) tenants.push_back({id, std::move(part)});
  }
  return tenants;
}

void Controller::Tick() {
  const std::lock_guard lock(mutex_);
  Settle();
}

void Controller::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  orders_changed_.notify_all();
  logs_changed_.notify_all();
}

// Does all that the present state calls for, so whatever fails here is simply due again at the next tick.
void Controller::Settle() {
  try {
    for (const std::string& name : nodes_.FindLost(awake_.Now())) {
      settings_.log(absl::StrCat("Node ", name, " is lost: it sent no heartbeat for ",
                                 settings_.heartbeat_timeout.count(), " s"));
      schedule_at_ = 0;
    }
    for (auto next = attempts_.begin(); next != attempts_.end();) Conclude((next++)->first);
    if (schedule_at_ && Now() >= *schedule_at_) Schedule();
    store_failure_.clear();
  } catch (const std::exception& error) {
    if (std::exchange(store_failure_, error.what()) != error.what()) {
      settings_.log("error: no job can start or end until the job store can be written: " + store_failure_);
    }
  }
  orders_changed_.notify_all();
}

void Controller::Conclude(uint64_t id) {
  Attempt& attempt = attempts_.at(id);
  proto::StoredJob& job = unended_.at(id);
  for (const Part& part : PartsOf(job)) {
    const std::string& name = part.node;
    const NodeEntry* node = nodes_.FindLiving(name, part.instance);
    if (node == nullptr) {
      const bool replaced = nodes_.entries().contains(name) && !nodes_.entries().at(name).lost;
      attempt.LosePart(job, part,
                       replaced ? "has a new agent"
                                : absl::StrCat("sent no heartbeat for ", settings_.heartbeat_timeout.count(), " s"));
    } else if (!part.generator && (node->leaving || (nodes_.Drained(name) && !job.job().checkpoint_dir().empty()))) {
      if (MoveJob(job, absl::StrCat("node ", name, node->leaving ? " is leaving" : " is being drained"))) {
        AddToLog(job, {"Moving, because " + job.job().reason()});
      }
    }
  }
  if (!job.job().generators().empty() && !attempt.Ending(job)) ReviewGenerators(id);
  if (attempt.GiveUpIfStuck(job, settings_.heartbeat_timeout, awake_.Now())) {
    const std::string warning = "was killed and is still there. Its device takes no job until it is gone";
    settings_.log(absl::StrCat("A process of job ", id, " ", warning));
    AddToLog(job, {"warning: a process of this attempt " + warning});
  }
  const std::optional<Verdict> verdict = attempt.Ended(job);
  if (!verdict) return;

  proto::StoredJob next = job;
  const std::string note = EndAttempt(next, *verdict, Now());
  const bool restarts = next.job().restarts() > job.job().restarts();
  Save(next);
  if (!note.empty()) AddToLog(next, absl::StrSplit(note, '\n'));
  restarts_ += restarts ? 1 : 0;
  failures_ += next.job().state() == Job::FAILED ? 1 : 0;
  if (!verdict->message.empty()) settings_.abandoned(next.job().progress(), verdict->message);
  settings_.log(absl::StrCat("Job ", id, " is ", NameOf(next.job().state()), verdict->message.empty() ? "" : ": ",
                             Headline(verdict->message)));
}

void Controller::ReviewGenerators(uint64_t id) {
  proto::StoredJob job = unended_.at(id);
  const std::string last_fault = job.job().last_fault();
  const std::vector<std::string> notes =
      TendGenerators(job, attempts_.at(id).ended_generators(), ClosingNodes(), Now());
  if (notes.empty()) return;
  Save(job);
  attempts_.at(id).ForgetGenerators(job);
  AddToLog(job, absl::StrSplit(absl::StrJoin(notes, "\n"), '\n'));
  if (job.job().last_fault() != last_fault) {
    settings_.log(absl::StrCat("Job ", id, " has lost a generator: ", Headline(job.job().last_fault())));
  }
}

proto::StoredJob Controller::Load(uint64_t id) {
  if (const auto found = unended_.find(id); found != unended_.end()) return found->second;
  std::optional<proto::StoredJob> job = store_.Find(id);
  if (!job) throw InputError(absl::StrCat("there is no job ", id, "; `reins jobs` lists them"));
  return *std::move(job);
}

void Controller::Save(const proto::StoredJob& job) {
  store_.Update(job);
  const uint64_t id = job.job().id();
  if (job.has_attempt()) {
    attempts_.try_emplace(id);
  } else {
    attempts_.erase(id);
  }
  if (HasEnded(job.job())) {
    unended_.erase(id);
  } else {
    unended_[id] = job;
  }
  schedule_at_ = 0;
  logs_changed_.notify_all();
}

void Controller::AddToLog(const proto::StoredJob& job, const std::vector<std::string>& lines) {
  try {
    store_.UpdateLazily(job, lines, Now());
  } catch (const std::exception& error) {
    // A full disk here must not end a heartbeat, and with it the jobs.
    if (!std::exchange(losing_lines_, true))
      settings_.log(absl::StrCat("error: log lines are being lost: ", error.what()));
    return;
  }
  losing_lines_ = false;
  logs_changed_.notify_all();
}

}  // namespace reins
