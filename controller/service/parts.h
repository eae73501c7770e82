#pragma once

// The parts of a running attempt, which agents start and end one by one: each share of trainers, and each generator.

#include <cstdint>
#include <string>
#include <vector>

#include "proto/store.pb.h"

namespace reins {

struct Part {
  int32_t first_rank = 0;
  bool generator = false;
  std::string node;
  std::string instance;  // Of the node's agent.
  std::vector<int32_t> devices;
};

// By rising rank. Given an agent's instance, only the parts that it runs.
std::vector<Part> PartsOf(const proto::StoredJob& job, const std::string& instance = "");

// The name under which agents know it.
std::string IdOf(const proto::StoredJob& job, const Part& part);

// Of the attempt that is running, whatever size the next one will have.
int32_t TrainersOf(const proto::Job& job);

}  // namespace reins
