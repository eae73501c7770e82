#pragma once

#include <string>

#include "engine/engine.h"
#include "engine/parallel/group.h"

namespace reins {

// Connects the ranks that give the same name, which no other group of the job has: over NCCL for a GPU, and otherwise
// over Gloo. It waits for them all, for as long as it takes: judging a silence is left to the job's driver.
Group ConnectGroup(const Seat& seat, const std::string& name, int64_t rank, int64_t size, at::Device device);

}  // namespace reins
