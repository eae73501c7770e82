#pragma once

#include <array>
#include <utility>

#include "spec/config/job_config.h"

namespace reins::config {

// Each algorithm, and the top-level section that picks it.
inline constexpr auto kAlgorithms = std::to_array<std::pair<Algorithm, const char*>>({
    {Algorithm::kGrpo, "grpo"},
    {Algorithm::kPpo, "ppo"},
    {Algorithm::kSft, "sft"},
    {Algorithm::kDpo, "dpo"},
    {Algorithm::kRm, "rm"},
    {Algorithm::kDistillation, "distillation"},
    {Algorithm::kEval, "eval"},
});

}  // namespace reins::config
