#pragma once

// Spreads a job over its workers.

#include <string>
#include <vector>

#include "spec/config/job_config.h"
#include "spec/memory_plan.h"
#include "spec/parallel.h"

namespace reins {

struct ChosenLayout {
  JobLayout layout;
  std::vector<std::string> notices;  // For people: where it differs from what the recipe names.
};

// Obeys the recipe's sizes, and picks the smallest that fit where it names none. `device` is one worker's. Throws
// InputError, with changes that would do, if the job cannot run.
ChosenLayout ChooseLayout(const JobConfig& config, const JobShapes& shapes, const DeviceBudget& device);

// For people, on one line. Empty for a job of one worker.
std::string DescribeLayout(const JobConfig& config, const JobLayout& layout);

// The settings of a trainer's engine, and of a separate generator's.
EngineSettings TrainerSettings(const JobConfig& config, const JobLayout& layout);
EngineSettings GeneratorSettings(const JobConfig& config, const JobLayout& layout);

}  // namespace reins
