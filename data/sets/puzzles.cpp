#include "data/sets/puzzles.h"

#include <absl/strings/str_cat.h>

#include <nlohmann/json.hpp>

#include "base/random.h"
#include "data/files/json_text.h"
#include "data/messages.h"
#include "spec/sliding_board.h"

namespace reins {
namespace {

constexpr const char* kRules =
    "Put the numbers in order, row by row, with the gap (_) last.\n"
    "Think briefly, then end your reply with one action:\n"
    "- <action>up</action> moves the tile below the gap up into it. Likewise down, left and right.\n"
    "- <action>slide ROW COLUMN</action> moves the tile in that place, counted from 1, if it is next to the gap.\n"
    "- <action>view</action> shows the board.\n";

class Puzzles final : public RowTable {
 public:
  Puzzles(const DatasetConfig& entry, const SlidingPuzzleEnvConfig& game, RowSource source)
      : size_(entry.arithmetic.size),
        seed_(entry.seed),
        game_(game),
        source_(std::make_shared<const RowSource>(std::move(source))) {}

  int64_t size() const override { return size_; }

  std::vector<std::shared_ptr<const Row>> Read(std::span<const int64_t> indices) const override {
    std::vector<std::shared_ptr<const Row>> rows;
    for (const int64_t index : indices) rows.push_back(std::make_shared<const Row>(Draw(index)));
    return rows;
  }

  // What decides the boards, since drawing them all would take seconds.
  void Describe(std::span<const int64_t> indices, const TextSink& add) const override {
    add(source_->prompt_format.Apply("\x01"));
    add(source_->system_prompt.value_or(""));
    add(absl::StrCat(seed_, " ", game_.size, " ", game_.shuffle_moves, " ", game_.max_moves));
    add({reinterpret_cast<const char*>(indices.data()), indices.size_bytes()});
  }

  std::vector<int64_t> Representatives() const override { return {0}; }

 private:
  Row Draw(int64_t index) const {
    const SlidingBoard board = SlidingBoard::Draw(game_.size, game_.shuffle_moves, SubKey(seed_, index));
    const std::string question = absl::StrCat("Solve this ", board.side(), "x", board.side(), " sliding puzzle:\n\n",
                                              board.Picture(), "\n", kRules, "You have ", game_.max_moves, " moves.");
    return {.source = source_,
            .line = index + 1,
            .record = absl::StrCat(R"({"board":)", JsonText(board.ToJson()), "}"),
            .messages = JsonText(ListOf(MessageOf("user", question))),
            .roles = "user"};
  }

  int64_t size_;
  uint64_t seed_;
  SlidingPuzzleEnvConfig game_;
  std::shared_ptr<const RowSource> source_;
};

}  // namespace

std::shared_ptr<const RowTable> MakePuzzles(const DatasetConfig& entry, const SlidingPuzzleEnvConfig& game,
                                            RowSource source) {
  return std::make_shared<const Puzzles>(entry, game, std::move(source));
}

}  // namespace reins
