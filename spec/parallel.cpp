#include "spec/parallel.h"

#include <absl/strings/str_cat.h>

#include "base/arithmetic.h"
#include "base/error.h"

namespace reins {

std::optional<std::string> TensorSplitObstacle(const ModelShape& shape, int64_t tensor) {
  if (shape.heads % tensor != 0) return absl::StrCat("its ", shape.heads, " attention heads do not divide by ", tensor);
  if (shape.kv_heads % tensor != 0 && tensor % shape.kv_heads != 0) {
    return absl::StrCat("neither of ", tensor, " and its ", shape.kv_heads, " key-value heads divides the other");
  }
  if (shape.mlp_width % tensor != 0) {
    return absl::StrCat("its intermediate_size of ", shape.mlp_width, " does not divide by ", tensor);
  }
  if (CeilDiv(shape.vocab, tensor) * (tensor - 1) >= shape.vocab) {
    return absl::StrCat("its ", shape.vocab, " token ids are too few for ", tensor, " ranks");
  }
  return std::nullopt;
}

ModelShape TensorShare(const ModelShape& shape, int64_t tensor) {
  REINS_CHECK(!TensorSplitObstacle(shape, tensor));
  ModelShape share = shape;
  share.heads /= tensor;
  share.kv_heads = CeilDiv(shape.kv_heads, tensor);
  share.mlp_width /= tensor;
  share.vocab = CeilDiv(shape.vocab, tensor);
  // A tower that does not divide is held whole by every rank.
  if (share.vision && share.vision->heads % tensor == 0 && share.vision->mlp_width % tensor == 0) {
    share.vision->heads /= tensor;
    share.vision->mlp_width /= tensor;
  }
  return share;
}

}  // namespace reins
