#include "algorithms/algorithm.h"

#include <map>

namespace reins {

AlgorithmEntry FindAlgorithm(Algorithm algorithm) {
  const std::map<Algorithm, AlgorithmEntry> entries{
      {Algorithm::kGrpo, GrpoEntry()},
  };
  return entries.at(algorithm);
}

}  // namespace reins
