#include "algorithms/algorithm.h"

#include "base/error.h"

namespace reins {

// Each is defined in the algorithm's own file.
AlgorithmEntry GrpoEntry(), PpoEntry(), SftEntry(), DpoEntry(), RewardModelEntry(), DistillationEntry(), EvalEntry();

AlgorithmEntry FindAlgorithm(Algorithm algorithm) {
  switch (algorithm) {
    case Algorithm::kGrpo:
      return GrpoEntry();
    case Algorithm::kPpo:
      return PpoEntry();
    case Algorithm::kSft:
      return SftEntry();
    case Algorithm::kDpo:
      return DpoEntry();
    case Algorithm::kRm:
      return RewardModelEntry();
    case Algorithm::kDistillation:
      return DistillationEntry();
    case Algorithm::kEval:
      return EvalEntry();
  }
  AbortOnBrokenInvariant("every algorithm has a case", __FILE__, __LINE__);
}

}  // namespace reins
