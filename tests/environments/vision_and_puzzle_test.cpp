// The vision rewards and the sliding puzzle.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <deque>
#include <nlohmann/json.hpp>
#include <set>

#include "environments/puzzle/puzzle_judge.h"
#include "environments/vision/vision_judge.h"
#include "spec/config/env_config.h"
#include "spec/sliding_board.h"

namespace reins {
namespace {

using ::testing::HasSubstr;
using ::testing::Optional;
using enum VisionReward;

Feedback Grade(const std::vector<VisionEnvConfig::Function>& functions, const std::string& reply,
               const std::string& truth) {
  return MakeVisionJudge({functions})
      ->Grade({.messages = {{"user", "<think></think><answer>3</answer>"}, {"assistant", reply}},
               .prompt_messages = 1,
               .ground_truth = truth});
}

float Reward(VisionReward name, const std::string& reply, const std::string& truth) {
  return Grade({{name}}, reply, truth).reward;
}

TEST(VisionRewards, AreWeightedAsInClevr) {
  const auto clevr = [](const std::string& reply) { return Grade({{kFormat, 2}, {kExactAlnum, 8}}, reply, "3"); };
  EXPECT_FLOAT_EQ(clevr("<think>a\nb</think>\n<answer> 3 </answer>").reward, 1);
  EXPECT_FLOAT_EQ(clevr("<answer>3</answer>").reward, 0.95);
  EXPECT_FLOAT_EQ(clevr("<think></think><answer>4</answer>").reward, 0.2);
  EXPECT_FLOAT_EQ(clevr("</answer>3<answer>").reward, 0);
  EXPECT_FLOAT_EQ(clevr("3").reward, 0);
  EXPECT_THAT(clevr("<answer> 4\n</answer>").extracted_answer, Optional(std::string("4")));
}

TEST(VisionRewards, SeveralAnswersAreOneWrongAnswer) {
  EXPECT_EQ(Reward(kExactAlnum, "<answer>yes</answer><answer>no</answer>", "yes"), 0);
  EXPECT_EQ(Reward(kExactAlnum, "<answer>yes</answer><answer>no</answer>", "no"), 0);
}

TEST(VisionRewards, TakeOtherTags) {
  EXPECT_EQ(Grade({{.name = kFormat, .think_tag = "t", .answer_tag = "a"}}, "<t></t><a></a>", "").reward, 1);
  EXPECT_EQ(Grade({{.name = kExactAlnum, .answer_tag = "a"}}, "<answer>1</answer><a>2</a>", "2").reward, 1);
}

TEST(VisionRewards, CompareMath) {
  EXPECT_EQ(Reward(kMathExpr, "<answer>\n0.75\n</answer>", "\\frac{3}{4}"), 1);
  EXPECT_EQ(Reward(kMathExpr, "<answer> \\boxed{6/8}</answer>", "\\frac{3}{4}"), 1);
  EXPECT_EQ(Reward(kMathExpr, "\\boxed{0.75} <answer>0.7</answer>", "\\frac{3}{4}"), 0);
  EXPECT_FLOAT_EQ(Reward(kGeo3k, "\\boxed{1}</think> so \\boxed{\\frac{1}{2}}", "0.5"), 1);
  EXPECT_FLOAT_EQ(Reward(kGeo3k, "\\boxed{\\frac{1}{2}}</think>", "0.5"), 0.9);
  EXPECT_FLOAT_EQ(Reward(kGeo3k, "\\boxed{0.5}</think>\\boxed{2}", "0.5"), 0.1);
  EXPECT_FLOAT_EQ(Reward(kGeo3k, "</think>\\boxed{0.5", "0.5"), 0);
}

TEST(VisionRewards, PenaliseDistantBoxesBelowTheThreshold) {
  const auto giou = [](const std::string& box, double threshold) {
    return Grade({{.name = kBboxGiou, .giou_penalty_thres = threshold}}, "<answer>" + box + "</answer>", "[0, 0, 2, 2]")
        .reward;
  };
  EXPECT_FLOAT_EQ(giou("[1, 1, 3, 3]", 0.1), 1.0 / 7);
  EXPECT_FLOAT_EQ(giou("1,1,3,3", 0.5), (1.0 / 7) - (2.0 / 9));
  for (const char* no_box :
       {"[1000, 1000, 0, 0]", "[0, 0, 2]", "[0, 0, 2, 2, 2]", "[0, 0, inf, 2]", "[0, nan, 2, 2]"}) {
    EXPECT_EQ(giou(no_box, 10), 0) << no_box;
  }
  const std::vector<std::string> truths{"[0, 0, 1, 1]", "a cat"};
  EXPECT_THAT(MakeVisionJudge({{{kBboxGiou}}})->ReviewTruths(truths), Optional(HasSubstr("a cat")));
}

TEST(VisionRewards, StayInRangeOnAnyReply) {
  const std::vector<std::string> pieces{"<answer>", "</answer>", "<think>", "</think>", "\\boxed{", "}",
                                        "1,",       "-7,",       "1e99",    "3",        "\xff",     "\xe2\x82"};
  EXPECT_TRUE(rc::check([&] {
    std::string reply;
    for (const auto& piece : *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces))) reply += piece;
    for (const VisionReward name : {kFormat, kExactAlnum, kMathExpr, kGeo3k, kBboxGiou}) {
      RC_ASSERT(std::abs(Reward(name, reply, "[0, 0, 2, 2]")) <= 1);
    }
  }));
}

// Plays as a rollout does.
class Game {
 public:
  explicit Game(const Json& board, int64_t max_moves = 30)
      : judge_(MakePuzzleJudge(max_moves)), conversation_{.row = std::make_shared<Json>(Json{{"board", board}})} {}

  Feedback Reply(const std::string& text) {
    conversation_.messages.push_back({"assistant", text});
    Feedback feedback = judge_->Grade(conversation_);
    if (feedback.state) conversation_.state = feedback.state;
    return feedback;
  }

  Feedback Act(const std::string& action) { return Reply("<action>" + action + "</action>"); }
  std::string See(const std::string& action) { return Act(action).observation.messages.at(0).content; }

 private:
  std::unique_ptr<const Judge> judge_;
  Conversation conversation_;
};

// A shortest solution, by a search that shares no code with the board.
std::vector<std::string> Solve(const Json& rows) {
  const int side = static_cast<int>(rows.size());
  std::vector<int> start;
  for (const Json& row : rows) start.insert(start.end(), row.begin(), row.end());
  const std::vector<std::tuple<std::string, int, int>> moves{
      {"up", 1, 0}, {"down", -1, 0}, {"left", 0, 1}, {"right", 0, -1}};
  std::set seen{start};
  for (std::deque<std::pair<std::vector<int>, std::vector<std::string>>> open{{start, {}}};; open.pop_front()) {
    const auto& [tiles, path] = open.at(0);
    if (tiles.back() == 0 && std::is_sorted(tiles.begin(), tiles.end() - 1)) return path;
    const int gap = static_cast<int>(std::ranges::find(tiles, 0) - tiles.begin());
    for (const auto& [name, down, across] : moves) {
      const int row = (gap / side) + down;
      const int column = (gap % side) + across;
      if (row < 0 || row >= side || column < 0 || column >= side) continue;
      std::vector<int> next = tiles;
      std::swap(next[gap], next[(row * side) + column]);
      if (seen.insert(next).second) open.emplace_back(next, path).second.push_back(name);
    }
  }
}

TEST(SlidingPuzzle, ASolverWinsEveryBoardAndNoneIsSolvedAlready) {
  std::set<int64_t> sides;
  std::set<size_t> lengths;
  for (uint64_t key = 0; key < 300; ++key) {
    const SlidingBoard board = SlidingBoard::Draw(5, 6, key);
    const std::vector<std::string> path = Solve(board.ToJson());
    sides.insert(board.side());
    lengths.insert(path.size());
    Game game(board.ToJson());
    for (size_t i = 0; i < path.size(); ++i) {
      const Feedback feedback = game.Act(path[i]);
      ASSERT_EQ(feedback.terminated, i + 1 == path.size());
      ASSERT_EQ(feedback.reward, feedback.terminated ? 1 : 0);
    }
  }
  EXPECT_EQ(sides, (std::set<int64_t>{2, 3, 4, 5}));
  EXPECT_EQ(lengths, (std::set<size_t>{1, 3, 5, 7}));
}

TEST(SlidingPuzzle, TakesTheLastActionInAnyCase) {
  const Json board = Json::parse("[[1,2],[0,3]]");
  EXPECT_EQ(Game(board).Reply("Not <action>up</action> but <ACTION> Left\n</Action>.").reward, 1);
  EXPECT_EQ(Game(board).Act("slide 2  2").reward, 1);
  EXPECT_EQ(Game(board).Reply("<action>left</action> or <action>").reward, 0);
}

TEST(SlidingPuzzle, IllegalActionsUseAMoveAndLookingDoesNot) {
  Game game(Json::parse("[[1,2],[0,3]]"), /*max_moves=*/6);
  EXPECT_THAT(game.See("down"), HasSubstr("Tile 1 moved"));
  for (const char* action : {"right", "slide 2 2", "slide -2147483648 1", "jump"}) {
    EXPECT_THAT(game.See("view"), HasSubstr("_ 2\n1 3\n"));
    EXPECT_FALSE(game.Reply("Let me think.").terminated);
    EXPECT_FALSE(game.Act(action).terminated);
  }
  EXPECT_THAT(game.See("up"), HasSubstr("Tile 1 moved"));
  const Feedback last = game.Act("left");  // It would have solved the puzzle.
  EXPECT_TRUE(last.terminated);
  EXPECT_EQ(last.reward, 0);
  EXPECT_EQ(Game(Json::parse("[[1,2],[0,3]]"), /*max_moves=*/1).Act("left").reward, 1);
}

TEST(SlidingPuzzle, ARowWithNoBoardIsAFailure) {
  for (const char* board : {"null", "[[0]]", "[[1,2],[3]]", "[[1,1],[0,3]]", "[[1,2],[0,-3]]", "[[1,2],[0,\"3\"]]"}) {
    EXPECT_THAT(Game(Json::parse(board)).Act("up").failure, Optional(HasSubstr("`board`"))) << board;
  }
}

}  // namespace
}  // namespace reins
