#pragma once

#include <memory>

#include "algorithms/groups.h"
#include "environments/environment.h"

namespace reins {

struct Model;                 // data/models/model.h
struct RewardModelEnvConfig;  // spec/config/env_config.h

// For start-up, before there are workers. Throws InputError if the model has no chat template that can be used.
void CheckRewardTemplate(const Model& reward_model, const RewardModelEnvConfig& config);

// One turn, whose reward is the model's raw score. It gathers conversations, and scores them in Flush, in the order of
// their ids. `scorer` must outlive it.
std::unique_ptr<Environment> MakeRewardModelEnvironment(const Model& reward_model, const RewardModelEnvConfig& config,
                                                        ScoringGroup& scorer, NoticeSink notice);

}  // namespace reins
