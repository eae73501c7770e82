#include "engine/parallel/context_attention.h"

#include <numeric>

#include "base/arithmetic.h"
#include "engine/parallel/row_share.h"

namespace reins {
namespace {

// Which heads each rank attends with. The key-value heads are cut into as many runs as divide both them and the ranks.
// The ranks that have one run split each of its heads' queries, and where those do not divide, the last get a spare
// head of zeros.
struct HeadDeal {
  HeadDeal(const ModelShape& shape, int64_t ranks) : own(shape) {
    const int64_t runs = std::gcd(shape.kv_heads, ranks);
    const int64_t sharers = ranks / runs;
    const int64_t per_kv_head = shape.heads / shape.kv_heads;
    const int64_t queries = CeilDiv(per_kv_head, sharers);
    own.kv_heads = shape.kv_heads / runs;
    own.heads = own.kv_heads * queries;

    query_sources.resize(shape.heads);
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const int64_t first_kv_head = rank / sharers * own.kv_heads;
      for (int64_t head = 0; head < own.heads; ++head) {
        const int64_t place = (rank % sharers * queries) + (head % queries);
        const int64_t whole = ((first_kv_head + (head / queries)) * per_kv_head) + place;
        if (place < per_kv_head) query_sources[whole] = std::ssize(query_heads);
        query_heads.push_back(place < per_kv_head ? whole : shape.heads);
      }
    }
  }

  ModelShape own;
  std::vector<int64_t> query_heads;    // Rank after rank. The spare head's number is one past the last.
  std::vector<int64_t> query_sources;  // Where each head is in those.
};

class ContextAttention final : public ForestAttention {
 public:
  ContextAttention(const Group& context, const Kernels& kernels, const Forest& forest, const ModelShape& shape,
                   at::Device device)
      : context_(context),
        rows_(context, forest.Rows()),
        forest_rows_(forest.Rows()),
        shape_(shape),
        deal_(shape, context.size()),
        runs_(shape.kv_heads / deal_.own.kv_heads),
        query_heads_(Upload(deal_.query_heads, device)),
        query_sources_(Upload(deal_.query_sources, device)),
        inner_(kernels.AttendOver(forest, deal_.own, device)) {}

  Tensor Forward(const Tensor& qkv, const Tensor& cache, const Tensor& out) const override {
    const Tensor own_qkv = SendQkv(qkv);
    const Tensor own_out = qkv.new_empty({forest_rows_, deal_.own.QueryWidth()});
    Tensor saved = inner_->Forward(own_qkv, cache, own_out);
    out.copy_(InHeadOrder(ToOwnRows(own_out)).view_as(out));
    return saved;
  }

  // Sending the inputs again costs less than keeping both forms of them.
  Qkv Backward(const Tensor& qkv, const Tensor& out, const Tensor& saved, const Tensor& d_out) const override {
    const Qkv d = inner_->Backward(SendQkv(qkv), ToOwnHeads(DealQueries(out)), saved, ToOwnHeads(DealQueries(d_out)));
    const auto parts = ToOwnRows(at::cat({d.q, d.k, d.v}, 1))
                           .split_with_sizes({deal_.own.heads, deal_.own.kv_heads, deal_.own.kv_heads}, 2);
    const auto summed = [&](const Tensor& by_rank) {
      return by_rank.unflatten(1, {runs_, -1}).sum(2).flatten(1, 2).contiguous();
    };
    return {InHeadOrder(parts[0]), summed(parts[1]), summed(parts[2])};
  }

 private:
  // These three give [own rows, ranks, a rank's heads, head_dim].
  Tensor DealQueries(const Tensor& queries) const {
    const Tensor heads = queries.view({queries.size(0), shape_.heads, shape_.head_dim});
    return at::constant_pad_nd(heads, {0, 0, 0, 1}).index_select(1, query_heads_).unflatten(1, {context_.size(), -1});
  }

  Tensor DealKeys(const Tensor& keys) const {
    return keys.unflatten(1, {runs_, 1, -1}).expand({-1, -1, context_.size() / runs_, -1, -1}).flatten(1, 2);
  }

  Tensor ToOwnRows(const Tensor& own_heads) const {
    return context_.Exchange(rows_.Padded(own_heads))
        .view({context_.size(), rows_.own_rows(), -1, shape_.head_dim})
        .transpose(0, 1);
  }

  // Gives [forest rows, a rank's heads times head_dim].
  Tensor ToOwnHeads(const Tensor& dealt) const {
    return context_.Exchange(dealt.transpose(0, 1)).flatten(0, 1).narrow(0, 0, forest_rows_).flatten(1);
  }

  Tensor SendQkv(const Tensor& qkv) const {
    const Qkv heads = SplitHeads(qkv, shape_);
    return ToOwnHeads(at::cat({DealQueries(heads.q), DealKeys(heads.k), DealKeys(heads.v)}, 2));
  }

  Tensor InHeadOrder(const Tensor& dealt) const { return dealt.flatten(1, 2).index_select(1, query_sources_); }

  Group context_;
  RowShare rows_;
  int64_t forest_rows_;
  ModelShape shape_;
  HeadDeal deal_;
  int64_t runs_;
  Tensor query_heads_;
  Tensor query_sources_;
  std::unique_ptr<ForestAttention> inner_;
};

}  // namespace

std::unique_ptr<ForestAttention> AttendAcross(const Group& context, const Kernels& kernels, const Forest& forest,
                                              const ModelShape& shape, at::Device device) {
  if (context.alone()) return kernels.AttendOver(forest, shape, device);
  return std::make_unique<ContextAttention>(context, kernels, forest, shape, device);
}

}  // namespace reins
