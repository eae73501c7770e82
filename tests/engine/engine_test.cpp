#include "engine/engine.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/error.h"
#include "base/files.h"
#include "base/random.h"
#include "engine/model/weight_files.h"
#include "engine/model/weights.h"
#include "spec/adapters.h"
#include "tests/engine/test_device.h"
#include "tests/support/files.h"

namespace reins::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr ModelShape kShape{.vocab = 203,
                            .width = 72,
                            .mlp_width = 104,
                            .layers = 2,
                            .heads = 6,
                            .kv_heads = 2,
                            .head_dim = 16,
                            .qkv_bias = true,
                            .qk_norm = true,
                            .tied_embeddings = true};
constexpr int kLimit = 320;
constexpr Role kPolicy = Role::kPolicy;

std::optional<StopReason> StopAtZero(const GroupRequest& /*request*/, int /*index*/, const Tokens& tokens) {
  return tokens.back() == 0 ? std::optional(StopReason::kStopToken) : std::nullopt;
}

void SaveTensors(const std::filesystem::path& folder, const ParameterLayout& layout, const Tensor& flat) {
  GatherForSaving(layout, {{0, flat}}, {})(folder);
}

// Large enough that attention and every weight matter to the result, which they barely do at the usual 0.02.
void WriteLivelyWeights(const std::filesystem::path& folder, const ModelShape& shape) {
  const ParameterTable table(shape);
  const Tensor flat = at::empty({table.elements});
  RandomizeModel(table, {{0, flat}}, 0);
  flat.slice(0, 0, table.buckets.back().begin).mul_(6);
  SaveTensors(folder, table, flat.to(at::kBFloat16).to(at::kFloat));
}

struct Variant {
  const char* name;
  DeviceChoice device;
  Precision precision;
  double log_prob_tolerance;  // Absolute, on any token.
  double gradient_tolerance;  // Relative, on any tensor.
};

void PrintTo(const Variant& variant, std::ostream* out) { *out << variant.name; }

class EngineTest : public ::testing::TestWithParam<Variant> {
 protected:
  void SetUp() override {
    if (GetParam().device == DeviceChoice::kCuda && Gpu() == nullptr) GTEST_SKIP() << "needs a GPU";
    WriteLivelyWeights(weights_.path(), kShape);
    settings_ = {.device = GetParam().device,
                 .precision = GetParam().precision,
                 .max_sequence_length = kLimit,
                 .max_concurrent_samples = 40,
                 .with_reference = true};
  }

  std::unique_ptr<Engine> MakeEngine() const {
    return Engine::Create({kShape}, {weights_.path()}, settings_, StopAtZero);
  }

  // Generates groups of awkward sizes, and gives the batch all that the loss needs.
  Batch Rollout(Engine& engine, uint64_t key = 0, int max_new_tokens = 140) const {
    Batch batch;
    for (const auto& [length, responses] : {std::pair{1, 3}, {65, 7}, {130, 5}, {9, 1}}) {
      const uint64_t id = batch.prompts.size();
      Tokens& prompt = batch.prompts.emplace_back();
      for (int t = 0; t < length; ++t) prompt.push_back(static_cast<TokenId>(SubKey(key + id, t) % kShape.vocab));
      engine.Submit({id, prompt, responses, max_new_tokens, settings_.sampling, SubKey(key, id)});
    }
    std::vector<GeneratedGroup> groups(batch.prompts.size());
    while (engine.Generating()) {
      for (GeneratedGroup& group : engine.Advance()) groups[group.id] = std::move(group);
    }
    for (const GeneratedGroup& group : groups) {
      for (const Response& response : group.responses) {
        batch.samples.push_back({static_cast<int32_t>(group.id), response.tokens});
        for (size_t t = 0; t < response.tokens.size(); ++t) {
          batch.per_token[column::kGenerationLogProb].push_back(response.log_probs[t]);
          batch.per_token[column::kAdvantage].push_back(response.tokens[t] % 2 == 0 ? 1 : -1);
        }
      }
    }
    batch.per_token[column::kReferenceLogProb] = engine.Score(Role::kReference, batch);
    return batch;
  }

  static Denominators Count(const Batch& batch) {
    return {static_cast<double>(batch.TokenOffsets().back()), static_cast<double>(batch.samples.size())};
  }

  ParameterLayout Trained() const { return TrainedLayout(kShape, *settings_.policy); }

  static void Train(Engine& engine, const Batch& batch, double learning_rate) {
    engine.BeginStep(kPolicy, Count(batch));
    engine.Accumulate(kPolicy, batch);
    engine.ApplyStep(kPolicy, {learning_rate});
  }

  Tensor Gradient(Engine& engine, const Denominators& denominators, const std::vector<Batch>& batches) const {
    engine.BeginStep(kPolicy, denominators);
    for (const Batch& batch : batches) engine.Accumulate(kPolicy, batch);
    const TempFolder folder;
    engine.SaveGradients(kPolicy, folder.path());
    Tensor flat = at::empty({Trained().elements});
    LoadTensors(folder.path(), Trained(), {{0, flat}});
    return flat;
  }

  void ExpectSameGradient(const Tensor& actual, const Tensor& expected) const {
    for (const auto& [name, range] : Trained().by_name) {
      EXPECT_LE(RelativeError(View(actual, range), View(expected, range)), GetParam().gradient_tolerance) << name;
    }
  }

  static double LargestDifference(const std::vector<float>& a, const std::vector<float>& b) {
    return (at::tensor(a) - at::tensor(b)).abs().max().item<double>();
  }

  static void ExpectTrainerAgreesWithSampler(Engine& engine, const Batch& batch) {
    EXPECT_LE(LargestDifference(engine.Score(kPolicy, batch), batch.per_token.at(column::kGenerationLogProb)),
              GetParam().log_prob_tolerance);
  }

  // The smallest limit under which the job is still accepted.
  void SetTightestMemoryLimit() {
    const DeviceBudget budget{GetParam().device == DeviceChoice::kCuda, int64_t{16} << 30};
    double refused = 0;
    double accepted = 16;
    for (int i = 0; i < 30; ++i) {
      settings_.memory_limit_gib = (refused + accepted) / 2;
      try {
        PlanMemory({kShape}, settings_, budget);
        accepted = *settings_.memory_limit_gib;
      } catch (const InputError&) {
        refused = *settings_.memory_limit_gib;
      }
    }
    settings_.memory_limit_gib = accepted;
  }

  TempFolder weights_;
  EngineSettings settings_;
};

TEST_P(EngineTest, TheSamplerAndTheTrainerAgree) {
  settings_.sampling.temperature = 0.8F;
  const auto engine = MakeEngine();
  const Batch batch = Rollout(*engine);
  ExpectTrainerAgreesWithSampler(*engine, batch);
  EXPECT_EQ(engine->Score(kPolicy, batch), batch.per_token.at(column::kReferenceLogProb));
}

TEST_P(EngineTest, RolloutsRepeatExactly) {
  const auto engine = MakeEngine();
  const Batch first = Rollout(*engine);
  EXPECT_NE(Rollout(*engine, 1).per_token, first.per_token);
  EXPECT_EQ(Rollout(*engine).per_token, first.per_token);
}

TEST_P(EngineTest, GradientsRepeatExactly) {
  settings_.policy->loss = PolicyLossSettings{.token_level_loss = false, .sequence_level_importance_ratios = true};
  const auto engine = MakeEngine();
  const Batch batch = Rollout(*engine);
  const Tensor first = Gradient(*engine, Count(batch), {batch});
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(Gradient(*engine, Count(batch), {batch}).equal(first));
}

TEST_P(EngineTest, ARolloutLargerThanTheCacheFinishes) {
  settings_.kv_cache_tokens = 9 * kPageTokens;
  const auto engine = MakeEngine();
  const Batch batch = Rollout(*engine, 0, 190);
  EXPECT_GT(batch.TokenOffsets().back(), 2 * *settings_.kv_cache_tokens);
  EXPECT_GT(engine->Usage().preemptions, 0);
  ExpectTrainerAgreesWithSampler(*engine, batch);
}

TEST_P(EngineTest, LaterTurnsHaveTheLogProbsOfAFreshPassWhetherOrNotTheCacheHoldsThem) {
  constexpr int kSamples = 6;
  constexpr int kTurnTokens = 20;
  for (const bool scarce : {false, true}) {
    if (scarce) settings_.kv_cache_tokens = 7 * kPageTokens;
    const auto engine = MakeEngine();
    Batch batch{.prompts = {Tokens(70, 5)}, .samples = std::vector<Sample>(kSamples)};
    std::vector<std::vector<float>> log_probs(kSamples);
    std::vector<int> turns(kSamples);
    engine->Submit(
        {.prompt = batch.prompts[0], .responses = kSamples, .max_new_tokens = kTurnTokens, .converses = true});
    while (engine->Generating()) {
      for (const GeneratedGroup& turn : engine->Advance()) {
        const int i = turn.first_response;
        const Response& response = turn.responses.at(0);
        NextTurn next{.response = i, .max_new_tokens = ++turns[i] < 3 ? kTurnTokens : 0};
        for (int t = 0; t < i * i * 3; ++t)
          next.observation.push_back(static_cast<TokenId>(SubKey(i, t) % kShape.vocab));
        if (next.Ends()) next.observation.clear();
        Tokens& tokens = batch.samples[i].tokens;
        tokens.insert(tokens.end(), response.tokens.begin(), response.tokens.end());
        tokens.insert(tokens.end(), next.observation.begin(), next.observation.end());
        log_probs[i].insert(log_probs[i].end(), response.log_probs.begin(), response.log_probs.end());
        log_probs[i].resize(tokens.size());
        engine->Continue(next);
      }
    }
    for (const std::vector<float>& own : log_probs) {
      for (const float log_prob : own) {
        batch.per_token[column::kGenerationLogProb].push_back(log_prob);
        batch.per_token[column::kTokenMask].push_back(log_prob < 0 ? 1 : 0);
      }
    }
    EXPECT_THAT(turns, ::testing::Each(3));
    EXPECT_EQ(engine->Usage().preemptions > 0, scarce);
    ExpectTrainerAgreesWithSampler(*engine, batch);
  }
}

TEST_P(EngineTest, SharingPromptsAndSplittingTheBatchLeaveTheGradientAlone) {
  auto engine = MakeEngine();
  const Batch batch = Rollout(*engine);
  std::vector<Batch> unshared;
  unshared.reserve(batch.samples.size());
  for (size_t i = 0; i < batch.samples.size(); ++i) unshared.push_back(batch.Slice(i, i + 1));
  const Tensor expected = Gradient(*engine, Count(batch), unshared);

  for (const int64_t tokens : {1, 333, 4000}) {
    SCOPED_TRACE(tokens);
    settings_.micro_batch_tokens = tokens;
    engine.reset();
    engine = MakeEngine();
    ExpectSameGradient(Gradient(*engine, Count(batch), {batch}), expected);
  }
}

TEST_P(EngineTest, RecomputingActivationsLeavesTheGradientAlone) {
  settings_.micro_batch_tokens = 1000;
  auto engine = MakeEngine();
  const Batch batch = Rollout(*engine);
  const Tensor expected = Gradient(*engine, Count(batch), {batch});

  SetTightestMemoryLimit();
  engine.reset();
  engine = MakeEngine();
  ASSERT_LT(engine->Plan().stored_tokens, kLimit);
  ExpectSameGradient(Gradient(*engine, Count(batch), {batch}), expected);
}

TEST_P(EngineTest, TrainsForTwentyStepsAtTheTightestMemoryLimitWithItsFirstGraphs) {
  SetTightestMemoryLimit();
  const auto engine = MakeEngine();
  const int64_t graphs = engine->Usage().graphs_captured;
  EXPECT_EQ(graphs > 0, GetParam().device == DeviceChoice::kCuda && engine->Plan().bfloat16);

  Batch batch;
  for (int step = 0; step < 20; ++step) {
    batch = Rollout(*engine, step, 3 + step);
    engine->BeginStep(kPolicy, Count(batch));
    // The generator must see each update, and survive what training leaves in the cache.
    EXPECT_LT(engine->Accumulate(kPolicy, batch).metrics.at("token_mult_prob_error"),
              1 + GetParam().log_prob_tolerance);
    EXPECT_GT(engine->ApplyStep(kPolicy, {.learning_rate = 3e-3}).grad_norm, 0);
  }
  const std::vector<float>& advantages = batch.per_token.at(column::kAdvantage);
  EXPECT_GT(at::tensor(advantages).mean().item<double>(), 0.5) << "it should have learnt to draw even tokens";
  EXPECT_EQ(engine->Usage().graphs_captured, graphs);
}

// The tokens after the update follow the new weights exactly only if the cache is recomputed.
TEST_P(EngineTest, ResponsesCarryOnAcrossATrainingStep) {
  settings_.trains_while_generating = true;
  const auto interrupted = [&](double learning_rate) {
    const auto engine = MakeEngine();
    const Batch trained = Rollout(*engine, 0, 20);
    const Tokens prompt(70, 5);
    engine->Submit({0, prompt, 4, 60, settings_.sampling, 3});
    for (int step = 0; step < 10; ++step) engine->Advance();
    if (learning_rate >= 0) Train(*engine, trained, learning_rate);
    Batch batch{.prompts = {prompt}};
    std::vector<float> drawn;
    while (engine->Generating()) {
      for (const GeneratedGroup& group : engine->Advance()) {
        for (const Response& response : group.responses) {
          EXPECT_EQ(response.weight_version, 0);
          batch.samples.push_back({0, response.tokens});
          for (size_t t = 0; t < response.tokens.size(); ++t) {
            batch.per_token[column::kTokenMask].push_back(t >= 10 ? 1 : 0);
            drawn.push_back(t >= 10 ? response.log_probs[t] : 0);
          }
        }
      }
    }
    return std::pair(drawn, LargestDifference(drawn, engine->Score(kPolicy, batch)));
  };
  EXPECT_EQ(interrupted(0).first, interrupted(-1).first);
  const double stale = interrupted(1e-2).second;
  settings_.recompute_cache_after_update = true;
  EXPECT_LT(interrupted(1e-2).second, stale / 3);
}

TEST_P(EngineTest, LoraGeneratesWithItsAdaptersAndRefersToTheBase) {
  settings_.policy->lora = LoraSettings{.rank = 3, .dropout = 0.1, .target_modules = {"*_proj", "lm_head"}};
  const auto engine = MakeEngine();
  const Batch first = Rollout(*engine, 0, 20);
  Train(*engine, first, 3e-3);
  ExpectTrainerAgreesWithSampler(*engine, Rollout(*engine, 1, 20));
  const std::vector<float>& base = first.per_token.at(column::kReferenceLogProb);
  EXPECT_EQ(engine->Score(Role::kReference, first), base);
  EXPECT_GT(LargestDifference(engine->Score(kPolicy, first), base), 0.3);
}

TEST_P(EngineTest, TheGradientUnderDropoutIsThatOfTheLossItReports) {
  if (GetParam().precision != Precision::kFloat32) GTEST_SKIP() << "finite differences need float32";
  for (const bool before : {false, true}) {
    settings_.policy = {
        SupervisedLossSettings{}, {}, LoraSettings{.rank = 3, .dropout = 0.5, .dropout_before = before}};
    settings_.micro_batch_tokens = 1000;
    SetTightestMemoryLimit();  // So that the masks are also drawn for a recomputation.
    const auto engine = MakeEngine();
    const Batch batch = Rollout(*engine, 0, 20);

    const auto loss_at = [&](const Tensor& adapters) {
      const TempFolder state;
      SaveTensors(state.path() / "weights", Trained(), adapters);
      engine->LoadState(kPolicy, state.path());
      engine->BeginStep(kPolicy, Count(batch));
      return engine->Accumulate(kPolicy, batch).metrics.at("loss");
    };
    at::manual_seed(1);
    const Tensor adapters = at::randn({Trained().elements}) * 0.03;
    const double with_dropout = loss_at(adapters);
    EXPECT_GT(std::abs(with_dropout - engine->Evaluate(kPolicy, batch, Count(batch)).metrics.at("loss")), 1e-3);
    const Tensor gradient = Gradient(*engine, Count(batch), {batch});
    const Tensor nudge = gradient * (0.005 / gradient.square().sum());
    EXPECT_NEAR(loss_at(adapters + nudge) - loss_at(adapters - nudge), 0.01, 1e-4);
  }
}

TEST_P(EngineTest, ASavedStateComesBackByteForByteAndKeepsItsReference) {
  auto engine = MakeEngine();
  const Batch batch = Rollout(*engine, 0, 20);
  Train(*engine, batch, 1e-3);
  const std::vector<float> scores = engine->Score(kPolicy, batch);
  const StateWriter write = engine->SaveState(kPolicy, /*with_optimizer=*/true);
  // The writer must see neither of these.
  Train(*engine, batch, 1e-3);
  engine->SaveState(kPolicy, /*with_optimizer=*/true);
  const TempFolder saved;
  write(saved.path());

  engine.reset();
  engine = MakeEngine();
  engine->LoadState(kPolicy, saved.path());
  EXPECT_EQ(engine->Score(kPolicy, batch), scores);
  EXPECT_EQ(engine->Score(Role::kReference, batch), batch.per_token.at(column::kReferenceLogProb));
  const TempFolder again;
  engine->SaveState(kPolicy, /*with_optimizer=*/true)(again.path());
  for (const char* file : {"progress.json", "weights/model.safetensors", "optimizer/mean/model.safetensors",
                           "optimizer/variance/model.safetensors"}) {
    EXPECT_TRUE(ReadFile(again.path() / file) == ReadFile(saved.path() / file)) << file;
  }
}

TEST_P(EngineTest, AFullyMaskedBatchGivesNoLossAndNoGradient) {
  const auto engine = MakeEngine();
  const Batch rollout = Rollout(*engine, 0, 5);
  Batch no_samples = rollout;
  no_samples.per_sample[column::kSampleMask].resize(rollout.samples.size());
  Batch no_tokens = rollout;
  no_tokens.per_token[column::kTokenMask].resize(rollout.TokenOffsets().back());
  for (const Batch& batch : {no_samples, no_tokens}) {
    engine->BeginStep(kPolicy, {0, 0});
    const Metrics metrics = engine->Accumulate(kPolicy, batch).metrics;
    EXPECT_EQ(metrics.at("loss"), 0);
    EXPECT_FALSE(metrics.contains("probs_ratio_max"));
    EXPECT_EQ(engine->ApplyStep(kPolicy, {1e-3}).grad_norm, 0);
  }
}

TEST_P(EngineTest, ANonFiniteGradientLeavesTheWeightsAlone) {
  const auto engine = MakeEngine();
  Batch batch = Rollout(*engine, 0, 5);
  const std::vector<float> before = engine->Score(kPolicy, batch);
  batch.per_token[column::kAdvantage][0] = NAN;
  engine->BeginStep(kPolicy, Count(batch));
  engine->Accumulate(kPolicy, batch);
  EXPECT_FALSE(std::isfinite(engine->ApplyStep(kPolicy, {1e-3}).grad_norm));
  EXPECT_EQ(engine->Score(kPolicy, batch), before);
}

TEST_P(EngineTest, TheLossIsAMeanOverTheStepsTokensHoweverItIsSplit) {
  settings_.policy->loss = PolicyLossSettings{.kl_penalty = 0};
  const auto engine = MakeEngine();
  const Batch batch{.prompts = {{1, 2}},
                    .samples = {{0, {3}}, {0, {4, 5, 6}}},
                    .per_token = {{column::kAdvantage, {-4, -1, -1, -1}}, {column::kGenerationLogProb, {0, 0, 0, 0}}}};
  engine->BeginStep(kPolicy, Count(batch));
  EXPECT_NEAR(engine->Accumulate(kPolicy, batch).metrics.at("loss"), 1.75, 1e-6);
  EXPECT_NEAR(engine->Accumulate(kPolicy, batch.Slice(0, 1)).metrics.at("loss") +
                  engine->Accumulate(kPolicy, batch.Slice(1, 2)).metrics.at("loss"),
              1.75, 1e-6);
}

TEST_P(EngineTest, RefusesInputThatDoesNotFitTheModel) {
  const auto engine = MakeEngine();
  EXPECT_THAT([&] { engine->Submit({.prompt = {1, 203}}); }, ThrowsMessage<InputError>(HasSubstr("token id 203")));
  EXPECT_THAT([&] { engine->Submit({.prompt = {1}, .max_new_tokens = kLimit}); },
              ThrowsMessage<InputError>(HasSubstr("max_total_sequence_length")));
  EXPECT_THROW(engine->Score(kPolicy, {.prompts = {{}}, .samples = {{0, {1}}}}), InputError);
  EXPECT_THROW(engine->Score(kPolicy, {.prompts = {{1}}, .samples = {{0, {-1}}}}), InputError);
}

// In bfloat16 two layouts round differently at every layer, which these weights amplify.
INSTANTIATE_TEST_SUITE_P(, EngineTest,
                         ::testing::Values(Variant{"CpuFloat32", DeviceChoice::kCpu, Precision::kFloat32, 1e-4, 1e-4},
                                           Variant{"CpuBfloat16", DeviceChoice::kCpu, Precision::kBfloat16, 0.1, 0.03},
                                           Variant{"GpuFloat32", DeviceChoice::kCuda, Precision::kFloat32, 1e-4, 1e-4},
                                           Variant{"GpuBfloat16", DeviceChoice::kCuda, Precision::kBfloat16, 0.1,
                                                   0.03}),
                         ::testing::PrintToStringParamName());

TEST(Weights, FilesThatDisagreeWithTheConfigAreRefusedByTensor) {
  const auto load = [](const auto& change_file) {
    ModelShape stored = kShape;
    change_file(stored);
    const TempFolder folder;
    WriteLivelyWeights(folder.path(), stored);
    const ParameterTable table(kShape);
    LoadFrozen(folder.path(), table, std::nullopt, at::kFloat, 0);
  };
  EXPECT_THAT([&] { load([](ModelShape& shape) { shape.qkv_bias = false; }); },
              ThrowsMessage<InputError>(HasSubstr("lack model.layers.0.self_attn.k_proj.bias")));
  EXPECT_THAT([&] { load([](ModelShape& shape) { shape.vocab = 200; }); },
              ThrowsMessage<InputError>(HasSubstr("has shape [200, 72]")));
  EXPECT_THAT([&] { load([](ModelShape& shape) { shape.layers = 3; }); },
              ThrowsMessage<InputError>(HasSubstr("holds model.layers.2.")));
  EXPECT_THAT([&] { load([](ModelShape& shape) { shape.tied_embeddings = false; }); },
              ThrowsMessage<InputError>(HasSubstr("tie_word_embeddings=false")));
}

}  // namespace
}  // namespace reins::testing
