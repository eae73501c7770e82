#include "environments/environment.h"

#include "environments/math/math_environment.h"
#include "environments/math/multi_reward_environment.h"
#include "spec/config/job_config.h"

namespace reins {

std::unique_ptr<Environment> MakeEnvironment(const EnvConfig& config) {
  if (config.kind == EnvironmentKind::kMathMultiReward) return std::make_unique<MultiRewardEnvironment>();
  return std::make_unique<MathEnvironment>(config.math_verifier);
}

}  // namespace reins
