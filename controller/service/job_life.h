#pragma once

// A job's changes of state. They touch no file and no clock: `now` is the time of day.

#include <string>
#include <vector>

#include "controller/service/attempt.h"
#include "proto/store.pb.h"

namespace reins {

inline constexpr int kMaxRequestBytes = 4 << 20;
inline constexpr int kMostPriority = 1000;

// Without an id. Throws InputError if the submission or its config is not sound.
proto::StoredJob NewJob(const proto::Submission& submission, double now);

// `instances` are those of the shares' agents.
void BeginAttempt(proto::StoredJob& stored, proto::DeviceKind kind, const std::vector<proto::Share>& shares,
                  const std::vector<std::string>& instances, double now);
proto::AttemptLaunch LaunchOf(const proto::StoredJob& stored, const Part& part, proto::Submission submission,
                              double now);
// Ends the job, or queues it again. Returns a line for its log, or nothing if the driver has said it all.
std::string EndAttempt(proto::StoredJob& stored, const Verdict& verdict, double now);

// The job saves, and goes back to the queue. False if it was stopping already.
bool MoveJob(proto::StoredJob& stored, const std::string& why);

// These throw InputError where the job's state does not allow them, and change nothing where they were already done.
void CancelJob(proto::StoredJob& stored, bool at_once, double now);
void ResumeJob(proto::StoredJob& stored, double now);

}  // namespace reins
