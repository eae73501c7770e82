#include "engine/losses/loss.h"

#include "base/error.h"

namespace reins {

const Tensor& ScoredTokens::Column(const std::string& name) const {
  const auto found = columns.find(name);
  if (found == columns.end()) throw Error("the loss needs the column " + name + ", which the batch lacks");
  return found->second;
}

ScoredTokens ScoredTokens::Slice(int64_t begin, int64_t end) const {
  const auto cut = [&](const Tensor& column) { return column.slice(0, begin, end); };
  ScoredTokens slice{cut(log_prob), cut(untruncated_log_prob), cut(token_weight), cut(sequence_weight), {}};
  for (const auto& [name, column] : columns) slice.columns[name] = cut(column);
  return slice;
}

}  // namespace reins
