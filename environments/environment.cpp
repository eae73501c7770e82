#include "environments/environment.h"

#include "environments/math/math_environment.h"
#include "spec/config/job_config.h"

namespace reins {

std::unique_ptr<Environment> MakeEnvironment(const EnvConfig& config) {
  return std::make_unique<MathEnvironment>(config.math_verifier);
}

}  // namespace reins
