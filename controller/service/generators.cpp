#include "controller/service/generators.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "controller/service/parts.h"

namespace reins {
namespace {

constexpr double kRowSeconds = 600;

using Group = std::vector<proto::Generator>;

int32_t GroupOf(const proto::Job& job, int32_t rank) { return (rank - TrainersOf(job)) / GroupSize(job); }

std::map<int32_t, Group> GroupsOf(const proto::Job& job) {
  std::map<int32_t, Group> groups;
  for (const proto::Generator& member : job.generators()) groups[GroupOf(job, member.rank())].push_back(member);
  return groups;
}

bool IsLeaving(const Group& group) { return std::ranges::any_of(group, &proto::Generator::leaving); }

const proto::Generator* OnClosingNode(const Group& group, const IsClosing& closing) {
  const auto found = std::ranges::find_if(group, closing, &proto::Generator::node);
  return found == group.end() ? nullptr : &*found;
}

// Such as "generators 4 to 7 on a, b". Their ranks are in a row.
std::string Name(const Group& generators) {
  std::set<std::string> nodes;
  for (const proto::Generator& generator : generators) nodes.insert(generator.node());
  const int32_t first = generators.front().rank();
  const int32_t last = generators.back().rank();
  return absl::StrCat(first == last ? "generator " : absl::StrCat("generators ", first, " to "), last, " on ",
                      absl::StrJoin(nodes, ", "));
}

void Remove(proto::StoredJob& stored, const Group& group) {
  auto& instances = *stored.mutable_attempt()->mutable_generator_instances();
  for (const proto::Generator& member : group) instances.erase(member.rank());
  auto& generators = *stored.mutable_job()->mutable_generators();
  const auto gone = [&](const proto::Generator& generator) { return !instances.contains(generator.rank()); };
  generators.erase(std::remove_if(generators.begin(), generators.end(), gone), generators.end());
}

// Many that die together are one death, since none of them replaces another.
void CountDeath(proto::StoredJob& stored, int32_t rank, const Verdict& verdict, double now) {
  proto::StoredJob::Attempt& attempt = *stored.mutable_attempt();
  stored.set_avoided_node(verdict.node);
  if (now - attempt.generator_died_at() > kRowSeconds && !ReplacementsHaveRunOut(stored)) {
    attempt.set_generator_deaths(0);
  } else if (rank < attempt.first_replacement()) {
    return;
  }
  attempt.set_generator_deaths(attempt.generator_deaths() + 1);
  attempt.set_generator_died_at(now);
  attempt.set_first_replacement(attempt.next_rank());
}

void RemoveEnded(proto::StoredJob& stored, const std::map<int32_t, Verdict>& ended, double now,
                 std::vector<std::string>& log) {
  for (const auto& [number, group] : GroupsOf(stored.job())) {
    bool over = std::ssize(group) < GroupSize(stored.job());
    bool lost = false;
    for (const proto::Generator& member : group) {
      const auto end = ended.find(member.rank());
      if (end == ended.end()) continue;
      over = true;
      const Verdict& verdict = end->second;
      if (verdict.message.empty()) continue;
      lost = true;
      log.push_back("warning: " + verdict.message);
      stored.mutable_job()->set_last_fault(verdict.message);
      if (!verdict.blameless) CountDeath(stored, member.rank(), verdict, now);
    }
    if (!over) continue;
    Remove(stored, group);
    log.push_back((lost ? "Going on without " : "Retired ") + Name(group));
  }
}

void RetireSpare(proto::Job& job, const IsClosing& closing, std::vector<std::string>& log) {
  int32_t staying = GeneratorsStaying(job, closing);
  const std::map<int32_t, Group> groups = GroupsOf(job);
  for (auto newest = groups.rbegin(); newest != groups.rend() && staying > 0; ++newest) {
    const auto& [number, group] = *newest;
    const proto::Generator* evicted = OnClosingNode(group, closing);
    if (IsLeaving(group) || (evicted == nullptr && staying <= GeneratorsNeeded(job))) continue;
    if (evicted == nullptr) staying -= GroupSize(job);
    for (proto::Generator& generator : *job.mutable_generators()) {
      if (GroupOf(job, generator.rank()) == number) generator.set_leaving(true);
    }
    log.push_back(absl::StrCat("Retiring ", Name(group), ", because ",
                               evicted != nullptr ? "node " + evicted->node() + " takes no more work"
                                                  : absl::StrCat("the job needs only ", GeneratorsNeeded(job))));
  }
}

}  // namespace

int32_t GroupSize(const proto::Job& job) { return std::max(1, job.generator_tensor()); }

int32_t GeneratorsNeeded(const proto::Job& job) {
  const int32_t needed = job.needs().generators();
  return needed == 0 ? 0 : std::max(1, needed / GroupSize(job)) * GroupSize(job);
}

int32_t GeneratorsStaying(const proto::Job& job, const IsClosing& closing) {
  size_t staying = 0;
  for (const auto& [number, group] : GroupsOf(job)) {
    if (!IsLeaving(group) && OnClosingNode(group, closing) == nullptr) staying += group.size();
  }
  return static_cast<int32_t>(staying);
}

int32_t GeneratorsWanted(const proto::StoredJob& stored, const IsClosing& closing) {
  const proto::Job& job = stored.job();
  if (job.needs().generators() == 0 || !stored.attempt().abort().empty() || ReplacementsHaveRunOut(stored)) return 0;
  // A job that is stopping only has to end its step.
  if (stored.attempt().stop()) {
    return std::ranges::all_of(job.generators(), &proto::Generator::leaving) ? GroupSize(job) : 0;
  }
  return std::max(0, GeneratorsNeeded(job) - GeneratorsStaying(job, closing)) / GroupSize(job) * GroupSize(job);
}

double ReplacementTime(const proto::StoredJob& job) {
  const int32_t deaths = job.attempt().generator_deaths();
  return deaths == 0 ? 0 : job.attempt().generator_died_at() + std::exp2(deaths - 1) - 1;
}

bool ReplacementsHaveRunOut(const proto::StoredJob& job) {
  return job.attempt().generator_deaths() > kMostReplacements;
}

std::string AddGenerators(proto::StoredJob& stored, const std::vector<proto::Generator>& generators,
                          const std::function<std::string(const std::string& node)>& instance_of) {
  proto::Job& job = *stored.mutable_job();
  proto::StoredJob::Attempt& attempt = *stored.mutable_attempt();
  const int32_t last_rank = attempt.next_rank() - 1;
  int32_t rank = TrainersOf(job) + (last_rank < TrainersOf(job) ? 0 : (GroupOf(job, last_rank) + 1) * GroupSize(job));
  Group added = generators;
  for (proto::Generator& generator : added) {
    generator.set_rank(rank++);
    *job.add_generators() = generator;
    (*attempt.mutable_generator_instances())[generator.rank()] = instance_of(generator.node());
  }
  attempt.set_next_rank(rank);
  stored.set_generators_held(
      std::min(GeneratorsNeeded(job), std::max(stored.generators_held(), job.generators_size())));
  return "Starting " + Name(added);
}

std::vector<std::string> TendGenerators(proto::StoredJob& stored, const std::map<int32_t, Verdict>& ended,
                                        const IsClosing& closing, double now) {
  std::vector<std::string> log;
  proto::Job& job = *stored.mutable_job();
  const bool had_run_out = ReplacementsHaveRunOut(stored);
  RemoveEnded(stored, ended, now, log);
  RetireSpare(job, closing, log);
  if (log.empty() || !ReplacementsHaveRunOut(stored)) return log;

  const std::string dying = absl::StrCat("generators have died ", kMostReplacements + 1, " times in a row");
  if (std::ranges::all_of(job.generators(), &proto::Generator::leaving)) {
    stored.mutable_attempt()->set_abort(absl::StrCat(dying, ", and none is left. The last: ", job.last_fault()));
  } else if (!had_run_out) {
    const std::string reason = absl::StrCat(dying, ", so no more are started until `reins scale ", job.id(),
                                            " --generators ", job.needs().generators(), "`");
    if (!stored.attempt().stop()) job.set_reason(reason);
    log.push_back("warning: " + reason);
  }
  return log;
}

}  // namespace reins
