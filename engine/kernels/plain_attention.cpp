#include "engine/kernels/plain_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace reins {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();

double ScoreScale(const ModelShape& shape) { return 1 / std::sqrt(static_cast<double>(shape.head_dim)); }

// Consecutive query rows, and the key rows that any of them can see. The mask says which does.
struct Window {
  int64_t begin = 0;
  int64_t rows = 0;
  Tensor keys;  // int64 [keys].
  Tensor mask;  // bool [rows, 1, keys], true where hidden.
};

class PlainForestAttention final : public ForestAttention {
 public:
  PlainForestAttention(const Forest& forest, const ModelShape& shape, at::Device device) : shape_(shape) {
    for (const Tree& tree : forest.trees) {
      AddWindows({}, {tree.trunk}, device);
      AddWindows(tree.trunk, tree.branches, device);
    }
  }

  Tensor Forward(const Tensor& qkv, const Tensor& /*cache*/, const Tensor& out) const override {
    const Qkv all = SplitHeads(qkv.to(at::kFloat), shape_);
    for (const Window& window : windows_) {
      const Tensor weights = Weights(window, Queries(all.q, window), Keys(all.k, window));
      SetQueries(out, window, weights.bmm(Keys(all.v, window)));
    }
    return {};
  }

  Qkv Backward(const Tensor& qkv, const Tensor& /*out*/, const Tensor& /*saved*/, const Tensor& d_out) const override {
    const Qkv all = SplitHeads(qkv.to(at::kFloat), shape_);
    const auto zeros_like = [](const Tensor& like) { return at::zeros(like.sizes(), like.options()); };
    const Qkv d{zeros_like(all.q), zeros_like(all.k), zeros_like(all.v)};
    for (const Window& window : windows_) {
      const Tensor q = Queries(all.q, window);
      const Tensor k = Keys(all.k, window);
      const Tensor d_attended = Queries(d_out, window).to(at::kFloat);
      const Tensor weights = Weights(window, q, k);
      const Tensor d_weights = d_attended.bmm(Keys(all.v, window).mT());
      const Tensor d_scores = at::_softmax_backward_data(d_weights, weights, -1, at::kFloat).mul_(ScoreScale(shape_));
      SetQueries(d.q, window, d_scores.bmm(k));
      d.k.index_add_(0, window.keys, d_scores.mT().bmm(q).transpose(0, 1));
      d.v.index_add_(0, window.keys, weights.mT().bmm(d_attended).transpose(0, 1));
    }
    return {d.q.to(qkv.dtype()), d.k.to(qkv.dtype()), d.v.to(qkv.dtype())};
  }

 private:
  // Bounds the scores' memory, and the work wasted on neighbouring branches.
  static constexpr int64_t kWindowRows = 128;

  // `segments` are adjacent, and each sees all of `trunk`.
  void AddWindows(const Segment& trunk, const std::vector<Segment>& segments, at::Device device) {
    if (segments.empty()) return;
    std::vector<int64_t> first_visible;  // By row: the start of its segment.
    for (const Segment& segment : segments) first_visible.insert(first_visible.end(), segment.rows, segment.begin);
    const Tensor starts = Upload(first_visible, device).view({-1, 1, 1});
    const auto range = [&](int64_t begin, int64_t end) { return at::arange(begin, end, starts.options()); };

    for (int64_t offset = 0; offset < std::ssize(first_visible); offset += kWindowRows) {
      const int64_t begin = segments.front().begin + offset;
      const int64_t rows = std::min(kWindowRows, std::ssize(first_visible) - offset);
      const Tensor own = range(first_visible[offset], begin + rows);
      const Tensor hidden =
          (own > range(begin, begin + rows).view({-1, 1, 1})) | (own < starts.narrow(0, offset, rows));
      windows_.push_back(
          {begin, rows, at::cat({range(trunk.begin, trunk.End()), own}), at::constant_pad_nd(hidden, {trunk.rows, 0})});
    }
  }

  // To and from [kv_heads, rows * heads that share one, head_dim].
  Tensor ByKvHead(const Tensor& all, const Window& window) const {
    return all.narrow(0, window.begin, window.rows)
        .view({window.rows, shape_.kv_heads, -1, shape_.head_dim})
        .transpose(0, 1);
  }
  Tensor Queries(const Tensor& all, const Window& window) const { return ByKvHead(all, window).flatten(1, 2); }
  void SetQueries(const Tensor& all, const Window& window, const Tensor& values) const {
    const Tensor destination = ByKvHead(all, window);
    destination.copy_(values.view(destination.sizes()));
  }

  static Tensor Keys(const Tensor& all, const Window& window) {
    return all.index_select(0, window.keys).transpose(0, 1);
  }

  Tensor Weights(const Window& window, const Tensor& q, const Tensor& k) const {
    const Tensor scores = q.bmm(k.mT()).mul_(ScoreScale(shape_));
    scores.view({shape_.kv_heads, window.rows, -1, k.size(1)}).masked_fill_(window.mask, kHidden);
    return scores.softmax(-1);
  }

  ModelShape shape_;
  std::vector<Window> windows_;
};

// Gathers each row's keys and values out of the pages, a few rows at a time, padded to the longest of them.
class PlainPagedAttention final : public PagedAttention {
 public:
  PlainPagedAttention(const ModelShape& shape, at::Device device) : shape_(shape), device_(device) {}

  void Prepare(const DecodeContext& context) override {
    chunks_.clear();
    std::vector<std::vector<int32_t>> slots;
    int64_t longest = 0;
    for (const DecodeContext::Group& group : context.groups) {
      for (int32_t row = group.first_row; row < group.first_row + group.rows; ++row) {
        std::vector<int32_t>& row_slots = slots.emplace_back();
        for (const PagedRun& run : {group.prompt, context.own[row]}) {
          for (int32_t token = 0; token < run.tokens; ++token) {
            row_slots.push_back(SlotOf(&context.pages[run.first_page], token));
          }
        }
        longest = std::max(longest, std::ssize(row_slots));
        if (std::ssize(slots) * longest * shape_.KvWidth() >= kChunkElements || row + 1 == std::ssize(context.own)) {
          AddChunk(row + 1 - std::ssize(slots), slots, longest);
          slots.clear();
          longest = 0;
        }
      }
    }
  }

  Tensor Forward(const Tensor& qkv, const Tensor& cache, const Tensor& out) const override {
    const int64_t dim = shape_.head_dim;
    const Tensor vectors = cache.view({-1, dim});
    const Tensor q = SplitHeads(qkv, shape_).q.to(at::kFloat) * ScoreScale(shape_);
    out.zero_();
    for (const Chunk& chunk : chunks_) {
      const int64_t batch = chunk.rows * shape_.kv_heads;
      const Tensor kv = vectors.index_select(0, chunk.vectors).to(at::kFloat).view({2, batch, -1, dim});
      const Tensor queries = q.narrow(0, chunk.begin, chunk.rows).reshape({batch, -1, dim});
      const Tensor weights = at::baddbmm(chunk.bias, queries, kv[0].mT()).softmax(-1);
      out.narrow(0, chunk.begin, chunk.rows).copy_(weights.bmm(kv[1]).view({chunk.rows, -1}));
    }
    return {};
  }

 private:
  static constexpr int64_t kChunkElements = int64_t{1} << 18;

  struct Chunk {
    int64_t begin = 0;
    int64_t rows = 0;
    Tensor vectors;  // int64 [2 * rows * kv_heads * longest]: indices of head vectors in the cache.
    Tensor bias;     // float32 [rows * kv_heads, 1, longest]: hides the padding.
  };

  void AddChunk(int64_t begin, const std::vector<std::vector<int32_t>>& slots, int64_t longest) {
    std::vector<int64_t> vectors;
    std::vector<float> bias;
    for (int64_t half = 0; half < 2; ++half) {
      for (const std::vector<int32_t>& row : slots) {
        for (int64_t head = 0; head < shape_.kv_heads; ++head) {
          for (int64_t token = 0; token < longest; ++token) {
            // Padding repeats a real token, because unused cache may hold NaNs.
            const int64_t slot = row[std::min(token, std::ssize(row) - 1)];
            const int64_t plane = ((((slot / kPageTokens) * 2) + half) * shape_.kv_heads) + head;
            vectors.push_back((plane * kPageTokens) + (slot % kPageTokens));
            if (half == 0) bias.push_back(token < std::ssize(row) ? 0 : kHidden);
          }
        }
      }
    }
    chunks_.push_back(
        {begin, std::ssize(slots), Upload(vectors, device_), Upload(bias, device_).view({-1, 1, longest})});
  }

  ModelShape shape_;
  at::Device device_;
  std::vector<Chunk> chunks_;
};

}  // namespace

std::unique_ptr<ForestAttention> MakePlainForestAttention(const Forest& forest, const ModelShape& shape,
                                                          at::Device device) {
  return std::make_unique<PlainForestAttention>(forest, shape, device);
}

std::unique_ptr<PagedAttention> MakePlainPagedAttention(const ModelShape& shape, at::Device device) {
  return std::make_unique<PlainPagedAttention>(shape, device);
}

}  // namespace reins
