#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>

#include "base/error.h"
#include "spec/adapters.h"
#include "spec/memory_plan.h"
#include "spec/packing.h"
#include "spec/parameters.h"

namespace reins {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr DeviceBudget kH100{.cuda = true, .bytes = int64_t{79} << 30};
constexpr ModelShape kQwen1500M{.vocab = 151936,
                                .width = 1536,
                                .mlp_width = 8960,
                                .layers = 28,
                                .heads = 12,
                                .kv_heads = 2,
                                .head_dim = 128,
                                .qkv_bias = true,
                                .tied_embeddings = true};

TEST(Batch, SliceKeepsOnlyWhatItsSamplesUse) {
  const Batch batch{.prompts = {{1}, {2}, {3}},
                    .samples = {{0, {10}}, {1, {11, 12}}, {1, {}}, {2, {13}}},
                    .per_sample = {{"a", {0, 1, 2, 3}}},
                    .per_token = {{"b", {10, 11, 12, 13}}}};
  const Batch slice = batch.Slice(1, 3);
  EXPECT_THAT(slice.prompts, ElementsAre(Tokens{2}));
  EXPECT_EQ(slice.samples[1].prompt, 0);
  EXPECT_THAT(slice.per_sample.at("a"), ElementsAre(1, 2));
  EXPECT_THAT(slice.per_token.at("b"), ElementsAre(11, 12));
}

TEST(Parameters, CountIsThePublishedOne) {
  int64_t count = 0;
  for (const auto& [name, range] : ParameterTable(kQwen1500M).by_name) count += range.Elements();
  EXPECT_EQ(count, 1'543'714'304);
}

TEST(Packing, APromptRunsOnceAndItsLastTokenOpensEachBranch) {
  const std::vector<Forest> forests = PackForests({.prompts = {{1, 2, 3}}, .samples = {{0, {4, 5}}, {0, {6}}}}, 1000);
  ASSERT_EQ(forests.size(), 1);
  EXPECT_THAT(forests[0].tokens, ElementsAre(1, 2, 3, 4, 3));
  EXPECT_THAT(forests[0].positions, ElementsAre(0, 1, 2, 3, 2));
}

TEST(Packing, EverySampleAppearsOnceInOrderAndWithinTheLimit) {
  EXPECT_TRUE(rc::check([] {
    Batch batch;
    TokenId next = 0;
    const auto fresh = [&](int least) {
      Tokens tokens(*rc::gen::inRange(least, 90));
      std::ranges::generate(tokens, [&] { return next++; });
      return tokens;
    };
    for (int prompt = 0, prompts = *rc::gen::inRange(0, 6); prompt < prompts; ++prompt) {
      batch.prompts.push_back(fresh(1));
      for (int i = *rc::gen::inRange(1, 6); i > 0; --i) batch.samples.push_back({prompt, fresh(0)});
    }
    const int limit = *rc::gen::inRange(1, 600);

    std::vector<int32_t> seen;
    for (const Forest& forest : PackForests(batch, limit)) {
      const size_t before = seen.size();
      for (const Tree& tree : forest.trees) {
        for (const Segment& branch : tree.branches) {
          Tokens inputs(forest.tokens.begin() + tree.trunk.begin, forest.tokens.begin() + tree.trunk.End());
          inputs.insert(inputs.end(), forest.tokens.begin() + branch.begin, forest.tokens.begin() + branch.End());
          const Sample& sample = batch.samples[branch.source];
          Tokens whole = batch.prompts[sample.prompt];
          whole.insert(whole.end(), sample.tokens.begin(), sample.tokens.end() - 1);
          RC_ASSERT(inputs == whole);
          RC_ASSERT(forest.positions[branch.End() - 1] == std::ssize(whole) - 1);
          seen.push_back(branch.source);
        }
      }
      RC_ASSERT(forest.Rows() <= limit || (forest.trees.size() == 1 && seen.size() <= before + 1));
    }
    std::vector<int32_t> expected;
    for (int32_t i = 0; i < std::ssize(batch.samples); ++i) {
      if (!batch.samples[i].tokens.empty()) expected.push_back(i);
    }
    RC_ASSERT(seen == expected);
  }));
}

TEST(Packing, APairIsNeverSplit) {
  const Batch batch{.prompts = {Tokens(50), Tokens(50)},
                    .samples = {{0, Tokens(40)}, {0, Tokens(90)}, {1, Tokens(40)}, {1, Tokens(40)}}};
  const std::vector<Forest> forests = PackForests(batch, 100, /*together=*/2);
  ASSERT_EQ(forests.size(), 2);
  EXPECT_EQ(forests[0].Rows(), 49 + 40 + 90);
  EXPECT_EQ(forests[1].first_sample, 2);
}

TEST(Adapters, PatternsNameModules) {
  const char* const q = "model.layers.3.self_attn.q_proj";
  EXPECT_TRUE(AdaptsModule({}, q));
  EXPECT_FALSE(AdaptsModule({}, "lm_head"));
  EXPECT_FALSE(AdaptsModule({.exclude_modules = {"*.layers.3.*"}}, q));
  for (const char* pattern : {"q_proj", "*_proj", "self_attn.q_proj", "linear_qkv", q}) {
    EXPECT_TRUE(AdaptsModule({.target_modules = {pattern}}, q)) << pattern;
  }
  for (const char* pattern : {"proj", "k_proj", "linear_proj"}) {
    EXPECT_FALSE(AdaptsModule({.target_modules = {pattern}}, q)) << pattern;
  }
  EXPECT_THAT([] { TrainedLayout(kQwen1500M, {.lora = LoraSettings{.target_modules = {"query"}}}); },
              ThrowsMessage<InputError>(HasSubstr("[query]")));
}

TEST(MemoryPlan, WithLoraTheReferenceIsFree) {
  EngineSettings settings{.policy = TrainingSettings{.lora = LoraSettings{}}};
  const int64_t without = PlanMemory({kQwen1500M}, settings, kH100).state_bytes;
  settings.with_reference = true;
  EXPECT_EQ(PlanMemory({kQwen1500M}, settings, kH100).state_bytes, without);
  EXPECT_LT(without, int64_t{4} << 30);
}

TEST(MemoryPlan, KeepsAllActivationsWhenThereIsRoom) {
  const MemoryPlan plan = PlanMemory({kQwen1500M}, {.max_sequence_length = 1152, .with_reference = true}, kH100);
  EXPECT_TRUE(plan.bfloat16);
  EXPECT_EQ(plan.micro_batch_tokens, 16384);
  EXPECT_GE(plan.stored_tokens, plan.micro_batch_tokens);
}

TEST(MemoryPlan, RecomputesOnlyTheSamplesTooLongToKeep) {
  const MemoryPlan plan = PlanMemory({kQwen1500M}, {.max_sequence_length = 32768, .with_reference = true}, kH100);
  EXPECT_LT(plan.stored_tokens, 32768);
  EXPECT_GE(plan.stored_tokens, plan.micro_batch_tokens);
}

TEST(MemoryPlan, SaysWhatWouldFit) {
  EXPECT_THAT([] { PlanMemory({kQwen1500M}, {.with_reference = true, .memory_limit_gib = 24}, kH100); },
              ThrowsMessage<InputError>(HasSubstr("raise cluster.memory_limit_gib")));
  EXPECT_THAT([] { PlanMemory({kQwen1500M}, {.max_sequence_length = 512, .kv_cache_tokens = 100}, kH100); },
              ThrowsMessage<InputError>(HasSubstr("use at least 576")));
}

TEST(MemoryPlan, AnyPlanFitsItsBudgetAndHoldsALongestSample) {
  EXPECT_TRUE(rc::check([] {
    const auto between = [](int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high)); };
    const EngineSettings settings{.max_sequence_length = between(2, 40000),
                                  .max_concurrent_samples = between(1, 3000),
                                  .with_reference = *rc::gen::arbitrary<bool>()};
    const DeviceBudget device{*rc::gen::arbitrary<bool>(), between(28, 140) << 30};
    MemoryPlan plan;
    try {
      plan = PlanMemory({kQwen1500M}, settings, device);
    } catch (const InputError&) {
      RC_DISCARD("does not fit");
    }
    RC_ASSERT(plan.TotalBytes() <= plan.usable_bytes && plan.usable_bytes < device.bytes);
    RC_ASSERT(plan.cache_pages * kPageTokens >= settings.max_sequence_length + kPageTokens);
    RC_ASSERT(plan.decode_rows >= 1 && plan.head_rows >= 1 && plan.micro_batch_tokens >= 1);
  }));
}

}  // namespace
}  // namespace reins
