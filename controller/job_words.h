#pragma once

// Jobs and nodes as people and scripts see them, alike on the command line and on the page.

#include <string>
#include <vector>

#include "base/json.h"
#include "proto/job.pb.h"

namespace reins {

inline bool HasEnded(const proto::Job& job) {
  return job.state() != proto::Job::QUEUED && job.state() != proto::Job::RUNNING;
}

// In lower case: "queued", "drained", "cuda". Any device is "auto".
std::string NameOf(proto::Job::State state);
std::string NameOf(proto::Node::State state);
std::string NameOf(proto::DeviceKind kind);

// Such as "1 GPU", or "2 nodes of 8 GPUs + 4 generators".
std::string Describe(const proto::Needs& needs);

// Where it runs, each node once, the trainers' first.
std::vector<std::string> NodesOf(const proto::Job& job);

// Text in these need not be UTF-8, so dump them with error_handler_t::replace. Times that never were are null.
Json ToJson(const proto::Job& job);
Json ToJson(const proto::Node& node);

}  // namespace reins
