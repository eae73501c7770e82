#pragma once

// What `reins run` and `reins bench` share.

#include <functional>
#include <vector>

#include "algorithms/job.h"
#include "cli/command.h"
#include "controller/job_event.h"

namespace reins {

// Of this program.
Seconds SinceLaunch();

// CONFIG [OVERRIDE...], the options that RunHere reads, and then `others`.
std::vector<Parameter> RunParameters(std::vector<Parameter> others = {});

// Starts a private controller and agent, submits the job, and prints its progress until it ends. The first Ctrl-C,
// SIGTERM or SIGHUP stops the job after its step, and the second ends it at once. Call it before starting any thread.
JobResult RunHere(const JobConfig& config, const Arguments& arguments,
                  const std::function<void(const JobEvent&)>& on_event = {});

}  // namespace reins
