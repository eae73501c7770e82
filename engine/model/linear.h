#pragma once

#include <optional>
#include <vector>

#include "engine/model/weights.h"
#include "engine/parallel/group.h"

namespace reins {

// Keys the masks of LoRA's dropout, so that a backward pass or a recomputation draws them again. Unset, nothing drops.
using DropoutKey = std::optional<uint64_t>;

// y = x W^T, with W [outputs, inputs], plus any bias and low-rank adapters. What is trained adds to its own float32
// gradient, inside the product. Over a tensor group, either the outputs or the inputs are split, and the other side is
// summed.
class Linear {
 public:
  Linear(const Projection& projection, const ModelWeights& weights, const Kernels& kernels, Group tensor);

  int64_t Outputs() const { return weight_.value.size(0); }
  bool Trained() const { return weight_.Trained() || !adapters_.empty(); }

  // The result is `into`, if that is defined, which has the compute type or is float32.
  Tensor Forward(const Tensor& x, DropoutKey dropout, const Tensor& into = {}) const;
  // The SwiGLU of that result, which is kept in `gate_up` if that is defined.
  Tensor Gated(const Tensor& x, DropoutKey dropout, const Tensor& gate_up) const;
  // For the projection that reads a SwiGLU: overwrites `gate_up` with its gradient, and adds to this one's own.
  void GatedBackward(const Tensor& gate_up, const Tensor& d_y, DropoutKey dropout) const;

  // For a head: Kernels::ProjectToLogProbs, where the result is the whole product and nothing else.
  std::optional<TargetLogProbs> LogProbs(const Tensor& x, const LogProbRequest& request) const;

  Tensor InputGradient(const Tensor& d_y, DropoutKey dropout) const;
  void AccumulateGradient(const Tensor& x, const Tensor& d_y, DropoutKey dropout) const;
  // Both of the above.
  Tensor Backward(const Tensor& x, const Tensor& d_y, DropoutKey dropout) const;

 private:
  enum class Side : uint8_t { kInput, kOutput };

  // Adds scale * x A^T B^T to some of the outputs.
  struct Adapter {
    int64_t first_output;
    int64_t first_dropped;  // Where this rank's slice starts among the module's inputs or outputs, whichever drop.
    Parameter a, b;

    Tensor Share(const Tensor& y) const { return y.narrow(1, first_output, b.value.size(0)); }
  };

  bool Drops(Side side, DropoutKey dropout) const { return dropout && dropout_ > 0 && side == dropout_side_; }
  Tensor Dropped(const Tensor& x, Side side, const Adapter& adapter, DropoutKey dropout) const;
  void AddDropped(const Tensor& out, const Tensor& a, const Tensor& b, Side side, const Adapter& adapter,
                  DropoutKey dropout) const;

  const Kernels& kernels_;
  Parameter weight_;
  Parameter bias_;
  Projection::Split split_;
  Group tensor_;
  std::vector<Adapter> adapters_;
  double scale_ = 0;
  double dropout_ = 0;
  Side dropout_side_ = Side::kOutput;
};

}  // namespace reins
