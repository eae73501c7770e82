#pragma once

// What `reins run` and `reins bench` share.

#include <vector>

#include "cli/command.h"
#include "proto/job.pb.h"
#include "spec/config/job_config.h"

namespace reins {

// CONFIG [OVERRIDE...], the options that RunHere reads, and then `others`.
std::vector<Parameter> RunParameters(std::vector<Parameter> others = {});

// Starts a private controller and agent, submits the job, and prints its progress until it ends. The first Ctrl-C,
// SIGTERM or SIGHUP stops the job after its step, and the second ends it at once. Call it before starting any thread.
// Throws unless the job ended in good order.
proto::Job RunHere(const JobConfig& config, const Arguments& arguments);

}  // namespace reins
