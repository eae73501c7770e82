#include "engine/training/gradients.h"

#include <cmath>

namespace reins {
namespace {

// In two stages, since one float32 sum over a billion squares loses digits.
Tensor NormOf(const Tensor& flat) {
  const Tensor partial = at::linalg_vector_norm(flat.view({-1, ParameterLayout::kAlignment}), 2, 1);
  return at::linalg_vector_norm(partial, 2, std::nullopt, false, at::kDouble);
}

}  // namespace

FlatParts ShardParts(const ParameterLayout& layout, const Group& shards, const Tensor& shard) {
  FlatParts parts;
  for (const ParameterLayout::Bucket& bucket : layout.buckets) {
    const int64_t count = bucket.Elements() / shards.size();
    parts.push_back({bucket.begin + (shards.rank() * count), shard.narrow(0, bucket.begin / shards.size(), count)});
  }
  return parts;
}

Gradients::Gradients(const ParameterLayout& layout, Mesh mesh, at::Device device)
    : layout_(layout),
      mesh_(std::move(mesh)),
      shard_(at::zeros({layout.elements / mesh_.shards.size()}, device)),
      own_(ShardParts(layout, mesh_.shards, shard_)),
      targets_(own_) {
  for (size_t index = 0; index < layout.buckets.size() && !mesh_.shards.alone(); ++index) {
    const ParameterLayout::Bucket& bucket = layout.buckets[index];
    if (!bucket.block) {
      targets_[index] = {bucket.begin, shard_.new_zeros({bucket.Elements()})};
      continue;
    }
    Slot& slot = slots_[*bucket.block % slots_.size()];
    if (!slot.whole.defined()) slot = {shard_.new_zeros({bucket.Elements()}), at::empty_like(own_[index].values)};
    targets_[index] = {bucket.begin, slot.whole};
    block_buckets_.push_back(index);
  }
  for (const auto& [name, slice] : layout.by_name) {
    if (slice.copies == 1) continue;
    for (const FlatPart& piece : Within(own_, slice.offset, slice.offset + slice.Elements())) {
      copied_[slice.copies].push_back(piece.values);
      if (!slice.partial_gradients) averaged_.push_back(piece.values);
    }
  }
}

void Gradients::Clear() {
  for (Slot& slot : slots_) Settle(slot);
  shard_.zero_();
  for (size_t index = 0; index < targets_.size() && !mesh_.shards.alone(); ++index) {
    if (!layout_.buckets[index].block) targets_[index].values.zero_();
  }
  finished_ = false;
}

void Gradients::BeforeBlock(int64_t block) { Settle(slots_[block % slots_.size()]); }

void Gradients::AfterBlock(int64_t block) {
  if (block_buckets_.empty()) return;
  Slot& slot = slots_[block % slots_.size()];
  slot.destination = own_[block_buckets_[block]].values;
  slot.wait = mesh_.shards.BeginSumAndScatter(slot.whole, slot.own);
}

void Gradients::Settle(Slot& slot) {
  if (!slot.wait) return;
  std::exchange(slot.wait, nullptr)();
  slot.destination.add_(slot.own);
  slot.whole.zero_();
}

void Gradients::PassIdly() {
  for (int64_t block = std::ssize(block_buckets_) - 1; block >= 0; --block) {
    BeforeBlock(block);
    AfterBlock(block);
  }
}

const Tensor& Gradients::Finish() {
  if (std::exchange(finished_, true)) return shard_;
  for (Slot& slot : slots_) Settle(slot);
  for (size_t index = 0; index < targets_.size() && !mesh_.shards.alone(); ++index) {
    if (!layout_.buckets[index].block) mesh_.shards.BeginSumAndScatter(targets_[index].values, own_[index].values)();
  }
  for (const auto& [copies, pieces] : copied_) SumCopies(copies, pieces);
  for (const Tensor& piece : averaged_) piece.div_(mesh_.tensor.size());
  return shard_;
}

// Each run of neighbours has a row of its own in one sum over the tensor group, which spares them a group of their own.
void Gradients::SumCopies(int64_t copies, const std::vector<Tensor>& pieces) const {
  const Tensor joined = at::cat(pieces);
  const Tensor rows = joined.new_zeros({mesh_.tensor.size() / copies, joined.numel()});
  const Tensor own = rows[mesh_.tensor.rank() / copies].copy_(joined);
  mesh_.tensor.Sum(rows);
  int64_t offset = 0;
  for (const Tensor& piece : pieces) {
    piece.copy_(own.narrow(0, offset, piece.numel()));
    offset += piece.numel();
  }
}

double Gradients::Norm() const {
  if (mesh_.all.alone()) return NormOf(shard_).item<double>();
  const Tensor squares = NormOf(shard_).square().view({1});
  for (const auto& [copies, pieces] : copied_) {
    squares.sub_(at::cat(pieces).to(at::kDouble).square().sum(), 1 - (1 / static_cast<double>(copies)));
  }
  mesh_.all.Sum(squares);
  return std::sqrt(squares.item<double>());
}

}  // namespace reins
