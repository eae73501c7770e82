#include <cmath>

#include "tests/engine/test_device.h"

namespace reins::testing {
namespace {

// Attention rounds its weights to bfloat16 before the second product, and a joined result is rounded twice.
constexpr double kAttentionRounding = 8e-3;

struct GroupLengths {
  int prompt;
  std::vector<int> responses;
};

Forest ForestOf(const std::vector<GroupLengths>& groups) {
  Batch batch;
  for (const GroupLengths& group : groups) {
    for (const int length : group.responses) {
      batch.samples.push_back({static_cast<int32_t>(batch.prompts.size()), Tokens(length)});
    }
    batch.prompts.emplace_back(group.prompt);
  }
  return PackForests(batch, 1 << 20).at(0);
}

std::vector<Forest> AwkwardForests() {
  return {ForestOf({{130, {1, 257, 64, 3}}, {1, {5, 70}}, {2, {1}}, {67, {129}}}), ForestOf({{1, {33, 1}}}),
          ForestOf({{9, {1}}, {300, {1}}})};
}

std::vector<ModelShape> AwkwardHeads() {
  return {{.heads = 12, .kv_heads = 2, .head_dim = 128}, {.heads = 16, .kv_heads = 8, .head_dim = 128},
          {.heads = 14, .kv_heads = 2, .head_dim = 64},  {.heads = 32, .kv_heads = 32, .head_dim = 64},
          {.heads = 5, .kv_heads = 5, .head_dim = 128},  {.heads = 3, .kv_heads = 3, .head_dim = 32},
          {.heads = 40, .kv_heads = 1, .head_dim = 16}};
}

TEST(PlainAttention, MatchesLibtorchUnderTheForestsMask) {
  const ModelShape shape{.heads = 6, .kv_heads = 2, .head_dim = 8};
  at::manual_seed(1);
  for (const Forest& forest : AwkwardForests()) {
    const Tensor visible = at::zeros({forest.Rows(), forest.Rows()}, at::kBool);
    const auto show = [&](const Segment& keys, const Segment& to) {
      visible.narrow(0, to.begin, to.rows).narrow(1, keys.begin, keys.rows).fill_(true);
    };
    for (const Tree& tree : forest.trees) {
      show(tree.trunk, tree.trunk);
      for (const Segment& branch : tree.branches) {
        show(tree.trunk, branch);
        show(branch, branch);
      }
    }
    const Tensor qkv = at::randn({forest.Rows(), shape.QkvWidth()}).requires_grad_();
    const Tensor d_out = at::randn({forest.Rows(), shape.QueryWidth()});
    const Qkv x = SplitHeads(qkv, shape);
    const Tensor expected =
        at::scaled_dot_product_attention(x.q.transpose(0, 1), x.k.transpose(0, 1), x.v.transpose(0, 1), visible.tril(),
                                         0, false, std::nullopt, /*enable_gqa=*/true)
            .transpose(0, 1)
            .flatten(1);
    expected.backward(d_out);

    const auto attention = PlainKernels().AttendOver(forest, shape, at::kCPU);
    const Tensor out = at::full_like(d_out, NAN);
    const Qkv d = attention->Backward(qkv.detach(), out, attention->Forward(qkv.detach(), {}, out), d_out);
    EXPECT_LE(RelativeError(out, expected.detach()), kFloatRounding);
    EXPECT_LE(RelativeError(at::cat({d.q, d.k, d.v}, 1), qkv.grad()), kFloatRounding);
  }
}

TEST_P(FusedTest, ForestAttention) {
  std::vector<Forest> forests = AwkwardForests();
  // Several tasks for each block, and keys that blocks must share.
  forests.push_back(ForestOf({{700, std::vector(9, 301)}, {1, {2500, 130}}, {128, std::vector(40, 7)}}));
  for (const ModelShape& shape : AwkwardHeads()) {
    for (const Forest& forest : forests) {
      ExpectTwinsAgree(
          [&](const Kernels& kernels) {
            const auto attention = kernels.AttendOver(forest, shape, Gpu()->Torch());
            const Tensor qkv = Random({forest.Rows(), shape.QkvWidth()});
            const Tensor out = Poisoned({forest.Rows(), shape.QueryWidth()});
            const Qkv d = attention->Backward(qkv, out, attention->Forward(qkv, {}, out), Random(out.sizes()));
            return std::vector{out, d.q, d.k, d.v};
          },
          kAttentionRounding);
    }
  }
}

TEST_P(FusedTest, PrefillAttention) {
  const ModelShape shape = AwkwardHeads()[0];
  for (const Forest& forest : {ForestOf({{2, {0}}}), ForestOf({{70, {0}}, {5, {1}}, {1, {0}}, {131, {0}}})}) {
    ExpectTwinsAgree(
        [&](const Kernels& kernels) {
          const Tensor out = Poisoned({forest.Rows(), shape.QueryWidth()});
          kernels.AttendOver(forest, shape, Gpu()->Torch())
              ->Forward(Random({forest.Rows(), shape.QkvWidth()}), {}, out);
          return std::vector{out};
        },
        kAttentionRounding);
  }
}

TEST_P(FusedTest, PagedAttention) {
  const std::vector<std::vector<GroupLengths>> steps{
      {{0, {1}}},
      {{63, {8191}}},
      {{2047, std::vector(16, 65)}, {0, {64, 17}}, {1, {1, 15, 16}}, {129, std::vector(5, 200)}},
      {{70, std::vector(67, 3)}, {64, std::vector(450, 130)}}};
  for (const ModelShape& shape : AwkwardHeads()) {
    for (const std::vector<GroupLengths>& groups : steps) {
      DecodeContext context;
      std::vector<PagedRun> runs;
      const auto add_run = [&](int tokens) {
        const PagedRun run{static_cast<int32_t>(context.pages.size()), tokens};
        context.pages.resize(context.pages.size() + run.Pages());
        return runs.emplace_back(run);
      };
      for (const GroupLengths& group : groups) {
        context.groups.push_back({add_run(group.prompt), static_cast<int32_t>(context.own.size()),
                                  static_cast<int32_t>(group.responses.size())});
        for (const int length : group.responses) context.own.push_back(add_run(length));
      }
      const int64_t pages = std::ssize(context.pages);
      context.pages = Download<int32_t>(at::randperm(pages));

      // Whatever no token wrote is NaN, as it may be after training has borrowed the cache.
      const Tensor cache = at::randn({pages, 2, shape.kv_heads, kPageTokens, shape.head_dim},
                                     at::device(Gpu()->Torch()).dtype(at::kBFloat16));
      for (const PagedRun& run : runs) {
        if (run.tokens % kPageTokens == 0) continue;
        cache[context.pages[run.first_page + run.Pages() - 1]].slice(2, run.tokens % kPageTokens).fill_(NAN);
      }
      const int64_t rows = std::ssize(context.own) + 3;
      ExpectTwinsAgree(
          [&](const Kernels& kernels) {
            const auto attention = kernels.AttendOverCache(shape, rows, pages, Gpu()->Torch());
            attention->Prepare(context);
            const Tensor out = Poisoned({rows, shape.QueryWidth()});
            attention->Forward(Random({rows, shape.QkvWidth()}, at::kBFloat16, 2), cache, out);
            return std::vector{out};
          },
          kAttentionRounding);
    }
  }
}

}  // namespace
}  // namespace reins::testing
