#pragma once

// Short texts that tell whether a job is still the one that wrote a checkpoint, wherever its files now lie.

#include <map>
#include <string>

#include "algorithms/job.h"
#include "data/dataset.h"

namespace reins {

// Of the rows' content and order, with the prompts that their sources add.
std::string FingerprintRows(const Dataset& rows);

// As Manifest::identity. The weights must have been fetched.
std::map<std::string, std::string> JobIdentity(const PreparedJob& job);

}  // namespace reins
