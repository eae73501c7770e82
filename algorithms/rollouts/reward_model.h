#pragma once

#include <memory>

#include "algorithms/groups.h"
#include "environments/environment.h"

namespace reins {

struct Model;                 // data/models/model.h
struct RewardModelEnvConfig;  // spec/config/env_config.h

// One turn, whose reward is the model's raw score. It gathers conversations, and scores them in Flush, in the order of
// their ids. `scorer` must outlive it.
std::unique_ptr<Environment> MakeRewardModelEnvironment(const Model& reward_model, const RewardModelEnvConfig& config,
                                                        ScoringGroup& scorer, NoticeSink notice);

}  // namespace reins
