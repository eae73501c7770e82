#include "environments/puzzle/puzzle_judge.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <nlohmann/json.hpp>

#include "spec/sliding_board.h"

namespace reins {
namespace {

constexpr char kOpening[] = "<action>";
constexpr char kClosing[] = "</action>";

// The words of the last block, in lower case.
std::optional<std::vector<std::string>> FindAction(const std::string& reply) {
  const std::string text = absl::AsciiStrToLower(reply);
  const size_t opening = text.rfind(kOpening);
  const size_t closing = text.find(kClosing, opening);
  if (closing == std::string::npos) return std::nullopt;
  const size_t begin = opening + std::string_view(kOpening).size();
  std::vector<std::string> words =
      absl::StrSplit(text.substr(begin, closing - begin), absl::ByAnyChar(" \t\r\n"), absl::SkipEmpty());
  return words;
}

// A direction is the way that a tile moves, so the tile lies on the other side of the gap.
std::optional<SlidingBoard::Cell> CellToSlide(const std::vector<std::string>& words, SlidingBoard::Cell gap) {
  if (words.size() == 1) {
    if (words[0] == "up") return {{gap.row + 1, gap.column}};
    if (words[0] == "down") return {{gap.row - 1, gap.column}};
    if (words[0] == "left") return {{gap.row, gap.column + 1}};
    if (words[0] == "right") return {{gap.row, gap.column - 1}};
  }
  int32_t row = 0;
  int32_t column = 0;
  if (words.size() == 3 && words[0] == "slide" && absl::SimpleAtoi(words[1], &row) &&
      absl::SimpleAtoi(words[2], &column)) {
    return {{int64_t{row} - 1, int64_t{column} - 1}};
  }
  return std::nullopt;
}

Feedback Say(const std::string& text, bool terminated = false) {
  return {.observation = {.messages = {{"environment", absl::StrCat("\n<environment>\n", text, "</environment>\n")}}},
          .terminated = terminated};
}

Feedback Move(const std::vector<std::string>& words, SlidingBoard& board) {
  const std::optional<SlidingBoard::Cell> cell = CellToSlide(words, board.Gap());
  if (!cell) return Say("That is no action. Use up, down, left, right, slide ROW COLUMN or view.\n");
  const std::optional<int> tile = board.Slide(*cell);
  if (!tile) return Say("No tile can move that way.\n");
  if (!board.Solved()) return Say(absl::StrCat("Tile ", *tile, " moved.\n"));
  Feedback feedback = Say("The puzzle is solved.\n", /*terminated=*/true);
  feedback.reward = 1;
  return feedback;
}

class PuzzleJudge final : public Judge {
 public:
  explicit PuzzleJudge(int64_t max_moves) : max_moves_(max_moves) {}

  Feedback Grade(const Conversation& conversation) const override {
    const Json& game = conversation.state ? *conversation.state : *conversation.row;
    std::optional<SlidingBoard> board = SlidingBoard::FromJson(game.value("board", Json()));
    if (!board) return {.failure = "the row's `board` must be a square of tiles with 0 for the gap, as [[1,2],[0,3]]"};
    const int64_t moves = conversation.state ? game.at("moves").get<int64_t>() : 0;
    if (moves >= max_moves_) return Say("No moves are left.\n", /*terminated=*/true);

    const auto words = FindAction(conversation.messages.back().content);
    if (!words) return Say(board->Picture() + "Nothing moved. End your reply like this: <action>up</action>\n");
    if (words->size() == 1 && words->front() == "view") return Say(board->Picture());

    Feedback feedback = Move(*words, *board);
    feedback.state = std::make_shared<const Json>(Json{{"board", board->ToJson()}, {"moves", moves + 1}});
    return feedback;
  }

  bool MayContinue() const override { return true; }
  std::vector<std::string> StopStrings() const override { return {kClosing}; }

 private:
  int64_t max_moves_;
};

}  // namespace

std::unique_ptr<const Judge> MakePuzzleJudge(int64_t max_moves) { return std::make_unique<PuzzleJudge>(max_moves); }

}  // namespace reins
