#include "controller/monitor/page_api.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/error.h"
#include "controller/job_words.h"
#include "controller/monitor/live_curves.h"
#include "controller/monitor/samples.h"

namespace reins::monitor {
namespace {

namespace fs = std::filesystem;

constexpr int kJobsAPage = 50;
constexpr int64_t kLogTail = 200;
constexpr size_t kMostFollowed = 32;
constexpr int64_t kMetricBytesACall = 16 << 20;

std::string TextIn(const PageApi::Query& query, const std::string& name) {
  const auto found = query.find(name);
  return found == query.end() ? "" : found->second;
}

int64_t NumberIn(const PageApi::Query& query, const std::string& name, std::optional<int64_t> otherwise = {}) {
  if (otherwise && !query.contains(name)) return *otherwise;
  int64_t number = 0;
  if (!absl::SimpleAtoi(TextIn(query, name), &number) || number < 0) {
    throw InputError(name + " must be a whole number, 0 or more");
  }
  return number;
}

std::vector<fs::path> LogFolders(const proto::Job& job) {
  std::vector<fs::path> folders;
  for (const std::string& folder : job.log_folders()) folders.push_back(fs::path(job.working_directory()) / folder);
  return folders;
}

}  // namespace

struct PageApi::Followed {
  uint64_t job = 0;
  std::mutex mutex;
  LiveCurves live;
};

std::optional<std::string> PageApi::Answer(const std::string& call, const Query& query) {
  static const std::map<std::string, Json (PageApi::*)(const Query&)> kCalls{{"cluster", &PageApi::Cluster},
                                                                             {"job", &PageApi::JobAndLog},
                                                                             {"curves", &PageApi::CurvesOfJob},
                                                                             {"samples", &PageApi::Samples}};
  const auto found = kCalls.find(call);
  if (found == kCalls.end()) return std::nullopt;
  Json answer = (this->*found->second)(query);
  answer["now"] = WallClock().Now().count();  // The browser's clock may be off.
  return answer.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json PageApi::Cluster(const Query& query) {
  proto::ListRequest request;
  request.set_limit(kJobsAPage);
  request.set_before(NumberIn(query, "before", 0));
  const proto::JobList list = cluster_.List(request);
  const ClusterSummary summary = cluster_.Summary();
  const proto::NodeList node_list = cluster_.Nodes();

  Json counts = Json::object();
  for (const auto& [state, count] : summary.jobs_in_state) counts[NameOf(state)] = count;
  Json jobs = Json::array();
  for (const proto::Job& job : list.jobs()) {
    const auto with_metrics = std::ranges::find(summary.running, job.id(), &proto::Job::id);
    jobs.push_back(ToJson(with_metrics == summary.running.end() ? job : *with_metrics));
  }
  Json nodes = Json::array();
  for (const proto::Node& node : node_list.nodes()) nodes.push_back(ToJson(node));
  return {{"version", REINS_VERSION}, {"counts", std::move(counts)}, {"queued_since", summary.longest_queued_since},
          {"jobs", std::move(jobs)},  {"before", list.before()},     {"nodes", std::move(nodes)}};
}

Json PageApi::JobAndLog(const Query& query) {
  proto::FollowRequest request;
  request.set_id(NumberIn(query, "id"));
  request.set_after(NumberIn(query, "after", 0));
  proto::FollowReply reply = cluster_.Follow(request);
  if (reply.last_number() - request.after() > kLogTail) {
    request.set_after(reply.last_number() - kLogTail);
    reply = cluster_.Follow(request);
  }
  Json lines = Json::array();
  for (const proto::LogLine& line : reply.lines()) {
    lines.push_back({{"number", line.number()}, {"time", line.time()}, {"text", line.text()}});
  }
  return {{"job", ToJson(reply.job())}, {"needs", Describe(reply.job().needs())}, {"log", std::move(lines)}};
}

Json PageApi::CurvesOfJob(const Query& query) {
  const proto::Job job = cluster_.Get(NumberIn(query, "id"));
  const std::vector<std::string> prefixes = absl::StrSplit(TextIn(query, "prefixes"), ',');
  const std::shared_ptr<Followed> followed = Follow(job.id());
  const std::scoped_lock lock(followed->mutex);
  const bool complete = followed->live.Update(LogFolders(job), kMetricBytesACall);
  Json curves = Json::object();
  for (const auto& named : followed->live.curves()) {
    if (std::ranges::any_of(prefixes, [&](const std::string& prefix) { return named.first.starts_with(prefix); })) {
      curves[named.first] = named.second.ToJson();
    }
  }
  return {{"complete", complete}, {"curves", std::move(curves)}};
}

Json PageApi::Samples(const Query& query) {
  const proto::Job job = cluster_.Get(NumberIn(query, "id"));
  const std::string kind = TextIn(query, "kind");
  if (kind != "train" && kind != "val") throw InputError("kind must be train or val");
  return ReadSamples(LogFolders(job), {.validation = kind == "val",
                                       .step = NumberIn(query, "step", job.progress().step()),
                                       .or_earlier = !query.contains("step"),
                                       .offset = NumberIn(query, "offset", 0)});
}

std::shared_ptr<PageApi::Followed> PageApi::Follow(uint64_t job) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(followed_, job, &Followed::job);
  if (found != followed_.end()) {
    followed_.splice(followed_.begin(), followed_, found);
  } else {
    followed_.emplace_front(std::make_shared<Followed>())->job = job;
    if (followed_.size() > kMostFollowed) followed_.pop_back();
  }
  return followed_.front();
}

}  // namespace reins::monitor
