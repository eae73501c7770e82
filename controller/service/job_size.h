#pragma once

// How many workers a job has, and how that changes. These touch no file and no clock.

#include <string>
#include <string_view>

#include "controller/service/queue.h"
#include "proto/store.pb.h"

namespace reins {

struct ClusterConfig;

proto::Needs NeedsOf(const ClusterConfig& cluster);

// `config` is the submission's. A job that runs with other trainers is told to save and go back to the queue. Throws
// InputError if the job's state or config does not allow the size. Returns a line for its log, or nothing if it had
// that size already.
std::string ScaleJob(proto::StoredJob& stored, const proto::ScaleRequest& request, std::string_view config);

// Whether its attempt is of a new size, and has not yet ended a step.
bool IsOnTrial(const proto::StoredJob& job);
// Call it as an attempt ends. It forgets the former size, if the attempt has shown that the new one works.
void ConfirmSize(proto::StoredJob& job);
// Gives the trainers the size that they had.
void RevertSize(proto::StoredJob& job);

// What it asks of the queue. A job that has run before can do with one group of generators.
WaitingJob StartOf(const proto::StoredJob& stored, proto::DeviceKind kind);

}  // namespace reins
