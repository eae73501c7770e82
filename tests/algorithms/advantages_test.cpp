#include "algorithms/rollouts/advantages.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>
#include <numeric>

#include "algorithms/rollouts/eval_scores.h"
#include "base/error.h"

namespace reins {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;

std::vector<float> OfOneGroup(const std::vector<float>& rewards, const AdvantageConfig& config = {}) {
  return GroupAdvantages(rewards, std::vector<Sample>(rewards.size()), config).values;
}

TEST(Advantages, ALoneWinnerIsNotDivided) {
  const auto loser = FloatNear(-0.57735F, 1e-5F);
  EXPECT_THAT(OfOneGroup({1, 0, 0, 0}), ElementsAre(1, loser, loser, loser));
}

TEST(Advantages, EqualSingleAndUnevenGroupsKeepToThemselves) {
  const Advantages advantages =
      GroupAdvantages(std::vector<float>{0, 1, 5, 5, 5, 3}, std::vector<Sample>{{0}, {0}, {1}, {1}, {1}, {2}},
                      {.use_leave_one_out_baseline = false});
  EXPECT_THAT(advantages.values, ElementsAre(FloatNear(-0.70711F, 1e-5F), FloatNear(0.70711F, 1e-5F), 0, 0, 0, 0));
  EXPECT_THAT(advantages.baselines, ElementsAre(0.5, 0.5, 5, 5, 5, 3));
}

TEST(Advantages, LeavingOneOutOfOneOrTwo) {
  EXPECT_THAT(OfOneGroup({3}), ElementsAre(0));
  EXPECT_THAT(OfOneGroup({3, 1}), ElementsAre(2, -2));
}

TEST(Advantages, RoundingResidueIsNotTakenForVariance) {
  for (size_t odd_one = 0; odd_one < 8; ++odd_one) {
    std::vector<float> rewards(8, 0.95F);
    rewards[odd_one] = 0;
    EXPECT_EQ(OfOneGroup(rewards)[odd_one], -0.95F);
  }
}

TEST(Advantages, MatchTheDefinition) {
  EXPECT_TRUE(rc::check([](bool normalize, bool leave_one_out) {
    const auto quarters = *rc::gen::container<std::vector<int>>(*rc::gen::inRange(3, 20), rc::gen::inRange(-4, 5));
    std::vector<float> rewards(quarters.begin(), quarters.end());
    for (float& reward : rewards) reward /= 4;
    const std::vector<float> advantages =
        OfOneGroup(rewards, {.normalize_rewards = normalize, .use_leave_one_out_baseline = leave_one_out});

    for (int i = 0; i < std::ssize(rewards); ++i) {
      std::vector<double> peers(rewards.begin(), rewards.end());
      if (leave_one_out) peers.erase(peers.begin() + i);
      const auto count = static_cast<double>(peers.size());
      const double mean = std::accumulate(peers.begin(), peers.end(), 0.0) / count;
      const double mean_square = std::inner_product(peers.begin(), peers.end(), peers.begin(), 0.0) / count;
      const double deviation = std::sqrt((mean_square - (mean * mean)) * count / (count - 1));
      const double expected = (rewards[i] - mean) / (normalize && deviation > 0 ? deviation + 1e-6 : 1);
      RC_ASSERT(std::abs(advantages[i] - expected) < 1e-5);
    }
  }));
}

// One group of one-token samples.
Batch OneTokenEach(const std::vector<float>& rewards, const std::vector<float>& mask) {
  return {.samples = std::vector(rewards.size(), Sample{0, {7}}),
          .per_sample = {{column::kReward, rewards}, {column::kSampleMask, mask}},
          .per_token = {{column::kTokenMask, std::vector<float>(rewards.size(), 1)},
                        {column::kPreviousValue, std::vector<float>(rewards.size(), 0.5)}}};
}

TEST(Advantages, WhiteningOneValidTokenOrNoneStaysFinite) {
  for (const Estimator estimator : {Estimator::kGae, Estimator::kRawReward, Estimator::kReinforcePlusPlus}) {
    for (const float first : {0.0F, 1.0F}) {
      Batch batch = OneTokenEach({1, 0}, {first, 0});
      AddAdvantages(batch, {.estimator = estimator});
      const std::vector<float>& advantages = batch.per_token.at(column::kAdvantage);
      EXPECT_TRUE(std::isfinite(advantages[0] + advantages[1]));
      EXPECT_EQ(advantages[0] * first, 0);
    }
  }
}

TEST(Advantages, GdpoPartsThatCancelGiveNothingAndEachNeedsAWeight) {
  Batch batch = OneTokenEach({1, 1, 1}, {1, 1, 1});
  batch.per_sample["reward/a"] = {0, 1, 0.5};
  batch.per_sample["reward/b"] = {1, 0, 0.5};
  AddAdvantages(batch, {.estimator = Estimator::kGdpo, .use_leave_one_out_baseline = false});
  EXPECT_THAT(batch.per_token.at(column::kAdvantage), ::testing::Each(FloatNear(0, 1e-9F)));
  EXPECT_THROW(AddAdvantages(batch, {.estimator = Estimator::kGdpo, .reward_weights = {1, 2, 3}}), ConfigError);
}

TEST(EvalScores, AVoteOfOneIsAccuracyAndNoVoteBeatsTheBestAttempt) {
  EXPECT_TRUE(rc::check([] {
    const int n = *rc::gen::inRange(1, 50);
    std::vector<GradedAnswer> attempts;
    for (const int answer : *rc::gen::container<std::vector<int>>(n, rc::gen::inRange(0, 5))) {
      attempts.push_back({std::to_string(answer), answer == 1});
    }
    const int k = *rc::gen::inRange(1, n + 1);
    RC_ASSERT(std::abs(ConsAtK(attempts, 1) - PassAtK(attempts, 1)) < 1e-9);
    RC_ASSERT(ConsAtK(attempts, k) < PassAtK(attempts, k) + 1e-9);
  }));
}

}  // namespace
}  // namespace reins
