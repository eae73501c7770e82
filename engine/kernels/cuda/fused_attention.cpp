#include "engine/kernels/cuda/fused_attention.h"

#include <algorithm>

#include "engine/kernels/cuda/arguments.h"
#include "engine/kernels/decode_work.h"
#include "engine/kernels/fixed_order.h"

namespace reins::cuda {
namespace {

// The boundaries of consecutive sequences, as flash attention takes them.
struct Boundaries {
  void Add(int32_t rows) {
    starts.push_back(starts.back() + rows);
    longest = std::max<int64_t>(longest, rows);
  }
  void UploadTo(at::Device device) { on_device = Upload(starts, device); }

  std::vector<int32_t> starts{0};
  // Never 1, which flash attention takes to mean that every sequence has exactly one query.
  int64_t longest = 2;
  Tensor on_device;
};

// Two calls of libtorch's flash attention, joined by their log-sum-exps: every segment causally over itself, and each
// tree's branches over its trunk. So a prompt's keys are never repeated. Given the joint output and log-sum-exp, each
// call's backward pass yields exactly its share of the gradient.
class FlashForestAttention final : public ForestAttention {
 public:
  FlashForestAttention(const Forest& forest, const ModelShape& shape, at::Device device)
      : shape_(shape), trunk_rows_(forest.trunk_rows), crosses_(trunk_rows_ > 0 && trunk_rows_ < forest.Rows()) {
    for (const Tree& tree : forest.trees) {
      if (tree.trunk.rows > 0) segments_.Add(tree.trunk.rows);
      trunks_.Add(tree.trunk.rows);
    }
    for (const Tree& tree : forest.trees) {
      for (const Segment& branch : tree.branches) segments_.Add(branch.rows);
      crowns_.Add(tree.branches.empty() ? 0 : tree.branches.back().End() - tree.branches.front().begin);
    }
    for (Boundaries* boundaries : {&segments_, &trunks_, &crowns_}) boundaries->UploadTo(device);
  }

  Tensor Forward(const Tensor& qkv, const Tensor& /*cache*/, const Tensor& out) const override {
    const Qkv all = SplitHeads(qkv, shape_);
    const auto [own, own_lse] = Flash(all, segments_, segments_, /*causal=*/true);
    if (!crosses_) {
      out.copy_(own.view_as(out));
      return own_lse;
    }
    const auto [trunk, trunk_lse] = Flash(Crossing(all), crowns_, trunks_, /*causal=*/false);
    Tensor lse = at::empty_like(own_lse);
    JoinAttention({Pointer(own), Pointer(trunk), Pointer(own_lse), Pointer(trunk_lse), Pointer(out), Pointer(lse),
                   Size(own, 0), trunk_rows_, Size(own, 1), Size(own, 2)},
                  CurrentStream());
    return lse;
  }

  Qkv Backward(const Tensor& qkv, const Tensor& out, const Tensor& lse, const Tensor& d_out) const override {
    const Qkv all = SplitHeads(qkv, shape_);
    Qkv d = FlashBackward(all, segments_, segments_, /*causal=*/true, out, lse, d_out);
    if (!crosses_) return d;
    const Qkv d_crossing = FlashBackward(Crossing(all), crowns_, trunks_, /*causal=*/false, out.slice(0, trunk_rows_),
                                         lse.slice(1, trunk_rows_).contiguous(), d_out.slice(0, trunk_rows_));
    const Qkv shared = Crossing(d);
    shared.q.add_(d_crossing.q);
    shared.k.add_(d_crossing.k);
    shared.v.add_(d_crossing.v);
    return d;
  }

 private:
  // The branches' queries, and the trunks' keys and values.
  Qkv Crossing(const Qkv& all) const {
    return {all.q.slice(0, trunk_rows_), all.k.slice(0, 0, trunk_rows_), all.v.slice(0, 0, trunk_rows_)};
  }

  // Returns [rows, heads, head_dim], and the log-sum-exp [heads, rows].
  static std::pair<Tensor, Tensor> Flash(const Qkv& x, const Boundaries& queries, const Boundaries& keys, bool causal) {
    const auto result =
        at::_flash_attention_forward(x.q, x.k, x.v, queries.on_device, keys.on_device, queries.longest, keys.longest,
                                     /*dropout_p=*/0, causal, /*return_debug_mask=*/false);
    REINS_CHECK(std::get<1>(result).sizes() == at::IntArrayRef({x.q.size(1), x.q.size(0)}));
    return {std::get<0>(result), std::get<1>(result)};
  }

  static Qkv FlashBackward(const Qkv& x, const Boundaries& queries, const Boundaries& keys, bool causal,
                           const Tensor& out, const Tensor& lse, const Tensor& d_out) {
    const Tensor no_dropout_state = at::empty({2}, out.options().dtype(at::kUInt64));
    const FixedOrderOfSums fixed_order;
    const auto [q, k, v] = at::_flash_attention_backward(
        d_out.view(x.q.sizes()), x.q, x.k, x.v, out.view(x.q.sizes()), lse, queries.on_device, keys.on_device,
        queries.longest, keys.longest, /*dropout_p=*/0, causal, no_dropout_state, no_dropout_state);
    return {q.contiguous(), k.contiguous(), v.contiguous()};
  }

  ModelShape shape_;
  int32_t trunk_rows_;
  bool crosses_;
  Boundaries segments_;
  Boundaries trunks_;
  Boundaries crowns_;  // All the branches of a tree.
};

class FusedPagedAttention final : public PagedAttention {
 public:
  FusedPagedAttention(const ModelShape& shape, int64_t rows, int64_t pages, at::Device device)
      : shape_(shape),
        blocks_(kDecodeBlocksPerMultiprocessor * Multiprocessors()),
        planner_(rows, shape.heads / shape.kv_heads, std::max<int64_t>(blocks_ / shape.kv_heads, 1)),
        items_at_(kPartStartsAt + rows + 1),
        pages_at_(items_at_ + (planner_.MaxItems() * kItemWords)),
        work_(at::zeros({pages_at_ + pages}, at::device(device).dtype(at::kInt))),
        parts_(at::empty({planner_.MaxParts(), shape.heads, shape.head_dim}, at::device(device).dtype(at::kFloat))),
        part_lse_(at::empty({planner_.MaxParts(), shape.heads}, parts_.options())) {}

  void Prepare(const DecodeContext& context) override {
    const DecodeWork work = planner_.Plan(context);
    std::vector<int32_t> words(pages_at_);
    words[0] = static_cast<int32_t>(work.items.size());
    std::ranges::copy(work.part_starts, &words[kPartStartsAt]);
    std::ranges::copy(work.items, reinterpret_cast<DecodeItem*>(&words[items_at_]));
    words.insert(words.end(), context.pages.begin(), context.pages.end());
    UploadInto(words, work_);
  }

  Tensor Forward(const Tensor& qkv, const Tensor& cache, const Tensor& out) const override {
    const int32_t* const work = Pointer(work_);
    DecodeAttention(
        {Pointer(qkv), Pointer(cache), work, reinterpret_cast<const DecodeItem*>(work + items_at_),
         work + kPartStartsAt, work + pages_at_, Pointer(parts_), Pointer(part_lse_), Pointer(out), Size(qkv, 0),
         static_cast<int>(shape_.heads), static_cast<int>(shape_.kv_heads), static_cast<int>(shape_.head_dim), blocks_},
        CurrentStream());
    return {};
  }

 private:
  // `work_` holds the item count, the part starts, the items and the pages, so that one copy sends them all.
  static constexpr int64_t kPartStartsAt = 1;
  static constexpr int64_t kItemWords = sizeof(DecodeItem) / sizeof(int32_t);

  ModelShape shape_;
  int blocks_;
  DecodeWorkPlanner planner_;
  int64_t items_at_;
  int64_t pages_at_;
  Tensor work_;
  Tensor parts_;
  Tensor part_lse_;
};

}  // namespace

std::unique_ptr<ForestAttention> MakeFlashForestAttention(const Forest& forest, const ModelShape& shape,
                                                          at::Device device) {
  return std::make_unique<FlashForestAttention>(forest, shape, device);
}

std::unique_ptr<PagedAttention> MakeFusedPagedAttention(const ModelShape& shape, int64_t rows, int64_t pages,
                                                        at::Device device) {
  return std::make_unique<FusedPagedAttention>(shape, rows, pages, device);
}

}  // namespace reins::cuda
