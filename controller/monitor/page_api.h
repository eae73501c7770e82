#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/json.h"
#include "controller/cluster_view.h"

namespace reins::monitor {

// What the page's scripts ask for. A request gives numbers and never a path: files are found through the job's record.
// Thread-safe.
class PageApi {
 public:
  using Query = std::map<std::string, std::string>;

  explicit PageApi(ClusterView& cluster) : cluster_(cluster) {}

  // Returns JSON text, or nothing if there is no such call. Throws InputError for a bad query or an unknown job.
  std::optional<std::string> Answer(const std::string& call, const Query& query);

 private:
  struct Followed;

  Json Cluster(const Query& query);
  Json JobAndLog(const Query& query);
  Json CurvesOfJob(const Query& query);
  Json Samples(const Query& query);
  std::shared_ptr<Followed> Follow(uint64_t job);

  ClusterView& cluster_;
  std::mutex mutex_;
  std::list<std::shared_ptr<Followed>> followed_;  // The most recently asked for first.
};

}  // namespace reins::monitor
