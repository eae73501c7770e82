#include "spec/sliding_board.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "base/random.h"

namespace reins {

SlidingBoard::SlidingBoard(int64_t side) : side_(side), tiles_(side * side) {
  std::iota(tiles_.begin(), tiles_.end() - 1, 1);
}

SlidingBoard SlidingBoard::Draw(int64_t largest_side, int64_t most_moves, uint64_t key) {
  auto below = [key, draws = uint64_t{0}](int64_t count) mutable {
    return static_cast<int64_t>(SubKey(key, draws++) % count);
  };
  constexpr std::array<Cell, 4> kOffsets{{{0, 1}, {1, 0}, {0, -1}, {-1, 0}}};
  SlidingBoard board(2 + below(largest_side - 1));
  for (int64_t moves = (1 + below(most_moves)) | 1; moves > 0;) {
    const Cell gap = board.Gap();
    const Cell offset = kOffsets[below(kOffsets.size())];
    if (board.Slide({gap.row + offset.row, gap.column + offset.column})) --moves;
  }
  return board;
}

std::optional<SlidingBoard> SlidingBoard::FromJson(const Json& rows) {
  if (!rows.is_array() || rows.size() < 2 || rows.size() > kLargestBoardSide) return std::nullopt;
  SlidingBoard board(std::ssize(rows));
  const std::vector<int> all = std::exchange(board.tiles_, {});
  for (const Json& row : rows) {
    if (!row.is_array() || row.size() != rows.size()) return std::nullopt;
    for (const Json& tile : row) {
      if (!tile.is_number_integer() || tile.get<uint64_t>() >= all.size()) return std::nullopt;
      board.tiles_.push_back(tile.get<int>());
    }
  }
  return std::ranges::is_permutation(board.tiles_, all) ? std::optional(board) : std::nullopt;
}

Json SlidingBoard::ToJson() const {
  Json rows = Json::array();
  for (auto row = tiles_.begin(); row != tiles_.end(); row += side_) rows.push_back(std::vector(row, row + side_));
  return rows;
}

SlidingBoard::Cell SlidingBoard::Gap() const {
  const int64_t index = std::ranges::find(tiles_, 0) - tiles_.begin();
  return {index / side_, index % side_};
}

bool SlidingBoard::Solved() const { return tiles_ == SlidingBoard(side_).tiles_; }

std::optional<int> SlidingBoard::Slide(Cell cell) {
  if (cell.row < 0 || cell.row >= side_ || cell.column < 0 || cell.column >= side_) return std::nullopt;
  const Cell gap = Gap();
  if (std::abs(cell.row - gap.row) + std::abs(cell.column - gap.column) != 1) return std::nullopt;
  return tiles_[(gap.row * side_) + gap.column] = std::exchange(tiles_[(cell.row * side_) + cell.column], 0);
}

std::string SlidingBoard::Picture() const {
  const auto width = static_cast<int>(absl::StrCat(tiles_.size() - 1).size());
  std::string picture;
  for (int64_t i = 0; i < std::ssize(tiles_); ++i) {
    absl::StrAppendFormat(&picture, "%*s%c", width, tiles_[i] == 0 ? "_" : absl::StrCat(tiles_[i]),
                          (i + 1) % side_ == 0 ? '\n' : ' ');
  }
  return picture;
}

}  // namespace reins
