#pragma once

// How a running job's separate generators come and go, in the groups that proto/agent.proto describes. These touch no
// file and no clock: `now` is the time of day.

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "controller/service/attempt.h"
#include "proto/store.pb.h"

namespace reins {

// Generators that die are replaced this many times in a row. A death is in a row if it strikes a replacement, and
// comes within ten minutes of the last.
inline constexpr int kMostReplacements = 3;

// Whether a node is being drained, or is leaving.
using IsClosing = std::function<bool(const std::string& node)>;

int32_t GroupSize(const proto::Job& job);
// What it needs, in whole groups.
int32_t GeneratorsNeeded(const proto::Job& job);
// Those that it has and can keep.
int32_t GeneratorsStaying(const proto::Job& job, const IsClosing& closing);
// How many more it should be given, from the time of ReplacementTime.
int32_t GeneratorsWanted(const proto::StoredJob& stored, const IsClosing& closing);
double ReplacementTime(const proto::StoredJob& job);
bool ReplacementsHaveRunOut(const proto::StoredJob& job);

// Gives them ranks. `instance_of` names a node's agent. Returns a line for the job's log.
std::string AddGenerators(proto::StoredJob& stored, const std::vector<proto::Generator>& generators,
                          const std::function<std::string(const std::string& node)>& instance_of);

// Removes those that have `ended`, with their groups. Retires groups that are spare or on a closing node, but never
// the last. Aborts an attempt that has no generator and will get none. Returns lines for the job's log, or none if
// nothing has changed.
std::vector<std::string> TendGenerators(proto::StoredJob& stored, const std::map<int32_t, Verdict>& ended,
                                        const IsClosing& closing, double now);

}  // namespace reins
