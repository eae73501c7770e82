#pragma once

#include "spec/config/job_layout.h"

namespace reins::testing {

// Of a job of one worker.
inline EngineSettings AloneSettings(const JobConfig& job) { return TrainerSettings(job, {}); }

}  // namespace reins::testing
