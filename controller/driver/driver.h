#pragma once

namespace reins {

// The whole of a driver process: one attempt at one job, as proto/lifeline.h describes it. It runs the algorithm's loop
// on the job's first node, in the job's working directory and with its variables, so that no job can crash, stall or
// read the secrets of the controller or of another job. Throws InputError if no agent started it.
[[noreturn]] void RunDriver();

}  // namespace reins
