#pragma once

#include <array>
#include <functional>

#include "engine/model/decoder.h"

namespace reins {

// This rank's even share of each bucket, one after the other in a tensor of layout.elements / shards.
FlatParts ShardParts(const ParameterLayout& layout, const Group& shards, const Tensor& shard);

// A model's float32 gradient, of which each rank ends up with a shard. Blocks take turns in two buffers: while one
// block's backward pass runs, the block before is being summed into the shards. So no rank ever holds the whole
// gradient, and all ranks must run as many backward passes. A rank that is alone adds straight to its shard.
class Gradients final : public BlockWatcher {
 public:
  // `layout` outlives it.
  Gradients(const ParameterLayout& layout, Mesh mesh, at::Device device);

  // Where backward passes add.
  const FlatParts& targets() const { return targets_; }

  void Clear();
  void BeforeBlock(int64_t block) override;
  void AfterBlock(int64_t block) override;
  // How many backward passes every rank has to run, if this one needs `own`.
  int64_t AgreeOnPasses(int64_t own) const { return slots_.front().whole.defined() ? mesh_.shards.Most(own) : own; }
  // Stands in for one.
  void PassIdly();

  // Ends the step's sums, and returns this rank's shard of the gradient.
  const Tensor& Finish();
  // Of the whole gradient, once it is finished. Waits for the device.
  double Norm() const;

 private:
  struct Slot {
    Tensor whole;
    Tensor own;
    Tensor destination;
    std::function<void()> wait;  // Set while a sum is under way.
  };

  static void Settle(Slot& slot);
  void SumCopies(int64_t copies, const std::vector<Tensor>& pieces) const;

  const ParameterLayout& layout_;
  const Mesh mesh_;
  const Tensor shard_;
  const FlatParts own_;  // By bucket.
  FlatParts targets_;
  std::array<Slot, 2> slots_;
  std::vector<size_t> block_buckets_;
  // The shard's pieces of the slices that several ranks of a tensor group hold, by their number.
  std::map<int64_t, std::vector<Tensor>> copied_;
  std::vector<Tensor> averaged_;  // Those among them of which each rank has the whole gradient.
  bool finished_ = false;
};

}  // namespace reins
