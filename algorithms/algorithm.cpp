#include "algorithms/algorithm.h"

#include <map>

namespace reins {

AlgorithmEntry FindAlgorithm(Algorithm algorithm) {
  const std::map<Algorithm, AlgorithmEntry> entries{
      {Algorithm::kGrpo, GrpoEntry()},
      {Algorithm::kPpo, PpoEntry()},
      {Algorithm::kDistillation, DistillationEntry()},
      {Algorithm::kEval, EvalEntry()},
      {Algorithm::kSft, SftEntry()},
      {Algorithm::kDpo, DpoEntry()},
      {Algorithm::kRm, RewardModelEntry()},
  };
  return entries.at(algorithm);
}

}  // namespace reins
