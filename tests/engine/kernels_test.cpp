#include <cmath>

#include "engine/model/rotation_table.h"
#include "tests/engine/test_device.h"

namespace reins::testing {
namespace {

using Results = std::vector<Tensor>;

Tensor SamplingRows(const std::vector<Sampling>& rows, at::Device device) {
  std::vector<float> floats;
  for (const Sampling& sampling : rows) {
    const SamplingRow row(sampling);
    floats.insert(floats.end(), {row.inverse_temperature, row.top_k, row.top_p});
  }
  return Upload(floats, device).view({-1, SamplingRow::kFloats});
}

std::pair<Tensor, Tensor> Draw(const Kernels& kernels, const Tensor& logits, const Tensor& sampling,
                               const Tensor& uniforms) {
  const Tensor tokens = at::full({logits.size(0)}, -1, logits.options().dtype(at::kInt));
  const Tensor log_probs = at::full({logits.size(0)}, NAN, logits.options());
  kernels.Sample(logits, sampling, uniforms, tokens, log_probs);
  return {tokens, log_probs};
}

std::vector<Sampling> VariedSampling() {
  return {{}, {0.7F}, {0}, {1, 0.9F}, {1, 1, 50}, {1.3F, 0.6F, 20}, {0.2F, 0.99F}, {1, 1e-6F}, {1, 1, 1 << 30}};
}

TEST_P(FusedTest, AddNorm) {
  for (const auto& [rows, width] : {std::pair{1, 8}, {3, 576}, {1031, 1544}, {5, 8192}}) {
    for (const auto& [with_residual, with_delta, with_bias] :
         {std::tuple{true, true, false}, {true, false, false}, {false, true, false}, {true, true, true}}) {
      ExpectTwinsAgree([&](const Kernels& kernels) {
        const Parameter bias{Random({width}), Random({width}, at::kFloat)};
        const Norm norm{{Random({width}), Random({width}, at::kFloat)}, with_bias ? bias : Parameter{}, 1e-2};
        const Tensor sum = Poisoned({rows, width}, at::kFloat);
        const Tensor normed = Poisoned({rows, width});
        const Tensor residual = with_residual ? Random({rows, width}, at::kFloat, 5) + 3 : Tensor();
        const Tensor delta = with_delta ? Random({rows, width}) : Tensor();
        kernels.AddNorm(residual, delta, norm, sum, normed);
        const Tensor d_normed = Random({rows, width});
        const Tensor d_sum = Random({rows, width}, at::kFloat, 0.1);
        kernels.AddNormBackward(sum, norm, d_normed, d_sum);
        return Results{sum, normed, d_normed, d_sum, norm.weight.gradient, bias.gradient};
      });
    }
  }
}

TEST_P(FusedTest, SwiGlu) {
  for (const auto& [rows, width] : {std::pair{1, 8}, {70001, 24}, {33, 8968}}) {
    for (const double scale : {1, 100}) {
      ExpectTwinsAgree([&](const Kernels& kernels) {
        const Tensor gate_up = Random({rows, 2 * width}, at::kBFloat16, scale);
        const Tensor out = Poisoned({rows, width});
        kernels.SwiGlu(gate_up, out);
        const Tensor d_out = Random({rows, width});
        kernels.SwiGluBackward(gate_up, d_out);
        return Results{out, gate_up, d_out};
      });
    }
  }
}

TEST_P(FusedTest, Project) {
  for (const auto& [inputs, outputs] :
       {std::pair{8, 64}, {200, 192}, {1536, 2048}, {8960, 1536}, {72, 20480}, {64, 40}}) {
    for (const int rows : {1, 8, 9, 32, 50, 128, 129}) {
      ExpectTwinsAgree([&](const Kernels& kernels) {
        const Tensor weight = Random({outputs, inputs});
        const Tensor x = Random({rows, inputs});
        return Results{kernels.Project(x, weight, Poisoned({rows, outputs})), kernels.Project(x, weight, {}),
                       kernels.Project(x, weight, Poisoned({rows, outputs}, at::kFloat))};
      });
    }
  }
}

TEST_P(FusedTest, ProductsBesideTheSwiGlu) {
  // Both the product and the SwiGLU are rounded.
  constexpr double kTwoRoundings = 2 * kBf16Rounding;
  for (const auto& [inputs, width] : {std::pair{8, 256}, {200, 64}, {1032, 640}, {1536, 8960}, {64, 40}}) {
    for (const int rows : {1, 16, 33, 128, 500, 1024, 3333}) {
      ExpectTwinsAgree(
          [&](const Kernels& kernels) {
            const double scale = 2 / std::sqrt(inputs);
            const Tensor up = Random({2 * width, inputs}, at::kBFloat16, scale);
            const Tensor down = Random({inputs, width}, at::kBFloat16, scale);
            const Tensor x = Random({rows, inputs});
            const Tensor gate_up = Poisoned({rows, 2 * width});
            Results results{kernels.ProjectAndGate(x, up, {}), kernels.ProjectAndGate(x, up, gate_up), gate_up.clone()};
            results.insert(results.end(), {kernels.GateBackward(x, down, gate_up), gate_up});
            return results;
          },
          kTwoRoundings);
    }
  }
}

TEST_P(FusedTest, Rotate) {
  for (const auto& [rows, heads, kv_heads, dim] :
       {std::tuple{1, 1, 1, 16}, {7, 9, 3, 64}, {130, 4, 4, 32}, {400, 32, 32, 64}, {1501, 14, 2, 128}}) {
    for (const auto& [bias, norm] : {std::pair{false, false}, {true, false}, {false, true}}) {
      const ModelShape shape{.heads = heads, .kv_heads = kv_heads, .head_dim = dim};
      const int64_t pages = CeilDiv(rows, kPageTokens) + 1;
      ExpectTwinsAgree([&](const Kernels& kernels) {
        const auto parameter = [&](bool present, int64_t size) {
          return present ? Parameter{Random({size}), Random({size}, at::kFloat)} : Parameter{};
        };
        const Rotation rotation{shape,
                                parameter(bias, shape.QkvWidth()),
                                parameter(norm, dim),
                                parameter(norm, dim),
                                RotationTable(shape, 5000).to(Gpu()->Torch()),
                                at::randint(5000, {rows}, at::kInt).to(Gpu()->Torch())};
        const Tensor slots = at::randperm(pages * kPageTokens, at::kInt).slice(0, 0, rows);
        slots.slice(0, 1, rows, 3).fill_(kNoSlot);
        const CacheWrite cache{Random({pages, 2, kv_heads, kPageTokens, dim}), slots.to(Gpu()->Torch())};
        const Tensor qkv = Random({rows, shape.QkvWidth()});
        const Tensor rotated = Poisoned(qkv.sizes());
        kernels.Rotate(qkv, rotation, cache, rotated);
        kernels.RotateBackward(
            qkv, rotation, {Random({rows, heads, dim}), Random({rows, kv_heads, dim}), Random({rows, kv_heads, dim})});

        Results results{rotated, cache.pages, qkv};
        // The bias's gradient is a sum of values already rounded to bfloat16.
        if (bias) results.push_back(rotation.bias.gradient.to(at::kBFloat16));
        if (norm) results.insert(results.end(), {rotation.q_norm.gradient, rotation.k_norm.gradient});
        return results;
      });
    }
  }
}

TEST_P(FusedTest, AddRows) {
  ExpectTwinsAgree([](const Kernels& kernels) {
    const Tensor table = Random({37, 72}, at::kFloat);
    kernels.AddRows(table, at::randint(37, {1001}, at::kInt).to(table.device()), Random({1001, 72}, at::kFloat));
    return Results{table};
  });
}

TEST_P(FusedTest, LogProbs) {
  for (const auto& [rows, vocab] : {std::pair{1, 3}, {67, 4097}, {9, 151937}}) {
    for (const bool truncated : {false, true}) {
      ExpectTwinsAgree([&](const Kernels& kernels) {
        TargetedLogits input{Random({rows, vocab}, at::kFloat, 4),
                             at::randint(vocab, {rows}, at::kInt).to(Gpu()->Torch()),
                             truncated ? Random({rows}, at::kFloat, 4) : Tensor(), 1.25F};
        const Tensor log_probs = kernels.LogProbs(input);
        const Tensor d_logits = Poisoned({rows, vocab});
        kernels.LogProbsBackward(input, log_probs, Random({2, rows}, at::kFloat), d_logits);
        return Results{log_probs, d_logits};
      });
    }
  }
}

TEST_P(FusedTest, ProjectToLogProbs) {
  for (const auto& [rows, width, vocab] : {std::tuple{1, 8, 8}, {200, 72, 4104}, {3301, 136, 1000}, {67, 64, 151936}}) {
    for (const double spread : {0.1, 4.0, 60.0}) {
      const Tensor weight = Random({vocab, width}, at::kBFloat16, spread / std::sqrt(width));
      const Tensor x = Random({rows, width});
      const Tensor logits = PlainKernels().Project(x, weight, Poisoned({rows, vocab}, at::kFloat));
      const Tensor targets = at::randint(vocab, {rows}, at::kInt).to(x.device());
      targets.slice(0, 1, rows, 3).copy_(logits.argmax(1).slice(0, 1, rows, 3));
      targets.slice(0, 2, rows, 30).fill_(vocab - 1);
      const auto scored = fused().ProjectToLogProbs(x, weight, {targets, 1.25F});
      if (!scored) GTEST_SKIP() << "these kernels store their logits";
      const auto trained = fused().ProjectToLogProbs(x, weight, {targets, 1.25F, /*for_backward=*/true});

      const TargetedLogits input{logits, targets, {}, 1.25F};
      const Tensor log_probs = PlainKernels().LogProbs(input);
      const Tensor d_log_probs = Random({2, rows}, at::kFloat);
      const Tensor d_logits = Poisoned({rows, vocab}, at::kFloat);
      PlainKernels().LogProbsBackward(input, log_probs, d_log_probs, d_logits);
      EXPECT_TRUE(scored->log_probs.equal(trained->log_probs));
      EXPECT_LE(RelativeError(scored->log_probs, log_probs[0]), kFloatRounding);
      EXPECT_LE(RelativeError(trained->backward(d_log_probs.sum(0)), d_logits), kBf16Rounding);
    }
  }
}

TEST_P(FusedTest, SubsetLogProbs) {
  for (const auto& [rows, vocab, subset] : {std::tuple{1, 3, 1}, {67, 4097, 64}, {5, 151937, 1500}}) {
    ExpectTwinsAgree([&](const Kernels& kernels) {
      const Tensor logits = Random({rows, vocab}, at::kFloat, 4);
      const Tensor ids = std::get<1>((logits + Random({rows, vocab}, at::kFloat, 4)).topk(subset, 1));
      const Tensor result = kernels.SubsetLogProbs(logits, 0.8F, ids);
      const Tensor d_logits = Poisoned({rows, vocab});
      kernels.SubsetLogProbsBackward(logits, 0.8F, ids, result, Random(result.sizes(), at::kFloat), d_logits);
      return Results{result, result.select(1, -1), d_logits};
    });
  }
}

TEST_P(FusedTest, Thresholds) {
  const Tensor sampling = SamplingRows(VariedSampling(), Gpu()->Torch());
  for (const int64_t vocab : {5, 1023, 49152, 151937}) {
    for (const bool with_ties : {false, true}) {
      Tensor logits = Random({sampling.size(0), vocab}, at::kFloat, 3);
      if (with_ties) logits = logits.round();
      const auto kept = [&](const Kernels& kernels) {
        return (logits >= kernels.Thresholds(logits, sampling).unsqueeze(1)).sum(1);
      };
      // Where the running mass is within rounding of top-p, one token more or fewer is as right.
      const Tensor allowed = (sampling.select(1, 2) < 1) * (with_ties ? 0 : 1);
      const Tensor plain = kept(PlainKernels());
      const Tensor actual = kept(fused());
      EXPECT_TRUE(((actual - plain).abs() <= allowed).all().item<bool>()) << at::stack({plain, actual});
    }
  }
}

TEST_P(FusedTest, Sample) {
  const Tensor sampling = SamplingRows(VariedSampling(), Gpu()->Torch()).repeat({23, 1});
  const int64_t rows = sampling.size(0);
  for (const int64_t vocab : {2, 4096, 4097, 151937}) {
    const Tensor logits = Random({rows, vocab}, at::kFloat, 3);
    const Tensor uniforms = at::rand({rows}, at::kDouble).to(logits.device());
    uniforms.slice(0, 0, 9).fill_(0);
    uniforms.slice(0, 9, 18).fill_(std::nextafter(1.0, 0.0));
    const auto [tokens, log_probs] = Draw(fused(), logits, sampling, uniforms);

    // The twins may differ where a draw falls within rounding of a token's edge, so check the draws by their meaning.
    const Tensor cut = logits < fused().Thresholds(logits, sampling).unsqueeze(1);
    const Tensor exact = (logits * sampling.slice(1, 0, 1)).to(at::kDouble).masked_fill(cut, -INFINITY).log_softmax(1);
    const auto at_drawn = [&](const Tensor& x) { return x.gather(1, tokens.to(at::kLong).unsqueeze(1)).squeeze(1); };
    const Tensor end = at_drawn(exact.exp().cumsum(1));
    EXPECT_LE((uniforms - end).max().item<double>(), 1e-5);
    EXPECT_LE((end - at_drawn(exact).exp() - uniforms).max().item<double>(), 1e-5);
    EXPECT_LE((log_probs - at_drawn(exact)).abs().max().item<double>(), 1e-4);
    const Tensor same = tokens == Draw(PlainKernels(), logits, sampling, uniforms).first;
    EXPECT_GE(same.slice(0, 18).sum().item<int64_t>(), rows - 18 - 6);
  }
}

TEST_P(FusedTest, SamplingFromNanLogitsStaysInTheVocabulary) {
  const Tensor sampling = SamplingRows(VariedSampling(), Gpu()->Torch());
  const Tensor logits = Poisoned({sampling.size(0), 5000}, at::kFloat);
  const auto [tokens, log_probs] =
      Draw(fused(), logits, sampling, at::rand({sampling.size(0)}, at::kDouble).to(logits.device()));
  EXPECT_TRUE(((tokens >= 0) & (tokens < 5000) & log_probs.isnan()).all().item<bool>());
}

TEST_P(FusedTest, AdamW) {
  for (const int64_t size : {8, 100'008}) {
    ExpectTwinsAgree([&](const Kernels& kernels) {
      const AdamWState state{Poisoned({size}), Random({size}, at::kFloat, 0.05), Random({size}, at::kFloat),
                             Random({size}, at::kFloat), Random({size}, at::kFloat).square()};
      kernels.AdamW(state, {0.01, 0.1, 0.9, 0.98, 1e-2, /*gradient_scale=*/0.3, /*number=*/3});
      return Results{state.weight, state.master, state.mean, state.variance};
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, FusedTest, ::testing::Values(KernelSet::kPortable, KernelSet::kHopper),
                         [](const auto& info) { return info.param == KernelSet::kPortable ? "Portable" : "Hopper"; });

// Known values, which both sets of kernels must give.
class EitherKernels : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam() && Gpu() == nullptr) GTEST_SKIP() << "needs a GPU";
  }
  static const Kernels& kernels() { return GetParam() ? Gpu()->KernelsFor(at::kBFloat16) : PlainKernels(); }
  static at::Device device() { return GetParam() ? Gpu()->Torch() : at::kCPU; }

  // Draws at evenly spread points. Returns each drawn token's log-prob, having checked that the trainer agrees with it
  // and that the token is drawn that often.
  static std::map<TokenId, float> DrawnLogProbs(const Tensor& row, const Sampling& settings) {
    constexpr int64_t kDraws = 1000;
    const Tensor logits = row.to(device()).repeat({kDraws, 1});
    const Tensor sampling = SamplingRows({settings}, device());
    const Tensor uniforms = ((at::arange(kDraws, at::kDouble) + 0.5) / kDraws).to(device());
    const auto [tokens, log_probs] = Draw(kernels(), logits, sampling.repeat({kDraws, 1}), uniforms);
    const Tensor trainer = kernels().LogProbs(
        {logits, tokens, kernels().Thresholds(logits, sampling), SamplingRow(settings).inverse_temperature})[0];
    EXPECT_LT((trainer - log_probs).abs().max().item<float>(), 1e-6);

    std::map<TokenId, float> drawn;
    for (int64_t i = 0; i < kDraws; ++i) drawn[tokens[i].item<TokenId>()] = log_probs[i].item<float>();
    for (const auto& [token, log_prob] : drawn) {
      EXPECT_NEAR((tokens == token).sum().item<double>(), kDraws * std::exp(log_prob), 1.01);
    }
    return drawn;
  }
};

TEST_P(EitherKernels, TemperatureAppliesOnBothSides) {
  EXPECT_NEAR(DrawnLogProbs(at::tensor({2.0F, 1.0F, 0.0F}), {.temperature = 0.5}).at(0), -0.1429, 1e-4);
}

TEST_P(EitherKernels, LogProbsFollowTheTopPOrTopKCut) {
  for (const Sampling& sampling : {Sampling{.top_p = 0.75}, Sampling{.top_k = 2}}) {
    const std::map<TokenId, float> drawn = DrawnLogProbs(at::tensor({0.5F, 0.3F, 0.15F, 0.05F}).log(), sampling);
    ASSERT_EQ(drawn.size(), 2);
    EXPECT_NEAR(drawn.at(0), -0.4700, 1e-4);
    EXPECT_NEAR(drawn.at(1), -0.9808, 1e-4);
  }
}

TEST_P(EitherKernels, TemperatureZeroTakesTheLikeliestToken) {
  const std::map<TokenId, float> drawn = DrawnLogProbs(at::tensor({1.0F, 1.1F, 0.0F}), {.temperature = 0});
  ASSERT_EQ(drawn.size(), 1);
  EXPECT_EQ(drawn.at(1), 0);
}

TEST_P(EitherKernels, ATargetOutsideTheCutJoinsIt) {
  const Tensor logits = at::tensor({0.5F, 0.3F, 0.2F}).log().unsqueeze(0).to(device());
  const Tensor thresholds = kernels().Thresholds(logits, SamplingRows({{.top_k = 1}}, device()));
  const Tensor log_probs = kernels().LogProbs({logits, Upload<int32_t>({2}, device()), thresholds});
  EXPECT_NEAR(log_probs[0].item<float>(), std::log(0.2 / 0.7), 1e-6);
  EXPECT_NEAR(log_probs[1].item<float>(), std::log(0.2), 1e-6);
}

TEST_P(EitherKernels, Bfloat16WeightsDoNotStallAtASmallLearningRate) {
  const Tensor master = at::full({8}, 0.03125, at::device(device()).dtype(at::kFloat));
  const AdamWState state{master.to(at::kBFloat16), master, at::ones_like(master), at::zeros_like(master),
                         at::zeros_like(master)};
  for (int64_t number = 1; number <= 1000; ++number) kernels().AdamW(state, {1e-6, 0, 0.9, 0.999, 1e-8, 1, number});
  EXPECT_NEAR(master[0].item<float>(), 0.03025, 1e-6);
  EXPECT_EQ(state.weight[0].item<float>(), 0.0302734375);
}

INSTANTIATE_TEST_SUITE_P(, EitherKernels, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Fused" : "Plain"; });

}  // namespace
}  // namespace reins::testing
