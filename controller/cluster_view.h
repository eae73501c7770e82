#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "proto/job.pb.h"

namespace reins {

struct ClusterSummary {
  std::map<proto::Job::State, int64_t> jobs_in_state;  // Of all stored jobs.
  double longest_queued_since = 0;                     // 0 if the queue is empty.
  int64_t restarts = 0;                                // These two count from the controller's start.
  int64_t failures = 0;
  std::vector<proto::Job> running;  // With their metrics.
};

// A controller for those who only look. Thread-safe. The calls are those of proto/job.proto, and throw InputError
// where it refuses.
class ClusterView {
 public:
  virtual ~ClusterView() = default;

  virtual ClusterSummary Summary() = 0;
  virtual proto::Job Get(uint64_t job) = 0;
  virtual proto::JobList List(const proto::ListRequest& request) = 0;
  virtual proto::FollowReply Follow(const proto::FollowRequest& request) = 0;
  virtual proto::NodeList Nodes() = 0;
};

}  // namespace reins
