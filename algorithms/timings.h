#pragma once

#include <string>

#include "base/clock.h"
#include "spec/training.h"

namespace reins {

// The phases of timing/train/.
namespace phase {

inline constexpr const char* kTotal = "total_step_time";
inline constexpr const char* kData = "data_processing";
inline constexpr const char* kGeneration = "generation";
inline constexpr const char* kReward = "reward_calculation";  // Falls within generation.
// With separate generators. The second falls within the first.
inline constexpr const char* kPrepareGeneration = "prepare_for_generation/total";
inline constexpr const char* kWeightTransfer = "prepare_for_generation/transfer_and_update_weights";
// An asynchronous step has these in place of generation and the preparation for it.
inline constexpr const char* kExposedGeneration = "exposed_generation";
inline constexpr const char* kWeightSync = "weight_sync";
inline constexpr const char* kLogProbs = "policy_and_reference_logprobs";
inline constexpr const char* kAdvantages = "advantage_calculation";
inline constexpr const char* kTraining = "policy_training";
inline constexpr const char* kValueInference = "value_inference";
inline constexpr const char* kValueTraining = "value_training";
inline constexpr const char* kCheckpointing = "checkpointing";

}  // namespace phase

inline constexpr const char* kValidationSeconds = "timing/validation/total_validation_time";

// Seconds spent in each phase of one step.
class Timings {
 public:
  // Adds its own lifetime to a phase.
  class Scope {
   public:
    Scope(const Clock& clock, double& seconds) : clock_(clock), seconds_(seconds), start_(clock.Now()) {}
    ~Scope() { seconds_ += (clock_.Now() - start_).count(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Clock& clock_;
    double& seconds_;
    Seconds start_;
  };

  explicit Timings(const Clock& clock) : clock_(clock) {}

  [[nodiscard]] Scope Time(const std::string& phase) { return {clock_, seconds_[phase]}; }
  const Metrics& seconds() const { return seconds_; }

 private:
  const Clock& clock_;
  Metrics seconds_;
};

}  // namespace reins
