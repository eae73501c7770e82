#pragma once

#include <cstdint>

#include "spec/model_shape.h"
#include "spec/page_size.h"
#include "spec/settings.h"

namespace reins {

// Each tensor that training keeps in the cache starts at a multiple of this many bytes.
inline constexpr int64_t kActivationAlignment = 256;

struct DeviceBudget {
  bool cuda = false;
  int64_t bytes = 0;  // All that the device has; EngineSettings::memory_limit_gib may lower it.
};

// How one worker spends its memory, for all its roles. Made once, at start-up.
struct MemoryPlan {
  bool bfloat16 = false;
  int64_t state_bytes = 0;     // Weights, reference, masters, gradients and Adam state.
  int64_t cache_bytes = 0;     // The KV cache, which holds training's activations between rollouts.
  int64_t activations_at = 0;  // Where in the cache they start: past the pages, if it trains while it generates.
  int64_t scratch_bytes = 0;   // Short-lived tensors.
  int64_t usable_bytes = 0;    // What tensors may take at the most.

  int64_t cache_pages = 0;         // Pages that generation may use; 0 if the job does not generate.
  int64_t decode_rows = 0;         // Most sequences in a decode step.
  int64_t micro_batch_tokens = 0;  // Of one rank. Packing stops here, though one longer sample still runs, alone.
  int64_t stored_tokens = 0;       // A micro-batch with more tokens recomputes its activations.
  int64_t head_rows = 0;           // Rows of logits that exist at once.
  int64_t image_tiles = 0;         // Tiles that go through a vision tower at once.

  int64_t TotalBytes() const { return state_bytes + cache_bytes + scratch_bytes; }
};

// Whether samples come as preference pairs, which a micro-batch may not split.
inline bool TakesPairs(const LossSettings& loss) {
  return std::holds_alternative<DpoLossSettings>(loss) || std::holds_alternative<RewardModelLossSettings>(loss);
}

// Throws InputError, with what would fit, if the job cannot run in the budget.
MemoryPlan PlanMemory(const JobShapes& shapes, const EngineSettings& settings, const DeviceBudget& device);

}  // namespace reins
