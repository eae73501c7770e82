#pragma once

// The sliding puzzle's board, which its data set writes and its environment plays.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace reins {

inline constexpr int kLargestBoardSide = 16;

// A square of numbered tiles with one gap. It is solved when they are in order, row by row, and the gap is last.
class SlidingBoard {
 public:
  // From 0.
  struct Cell {
    int64_t row = 0;
    int64_t column = 0;
  };

  // The side is drawn from 2 to `largest_side`, and the number of random moves from 1 to `most_moves`. An even number
  // is raised by one, so the board is never solved.
  static SlidingBoard Draw(int64_t largest_side, int64_t most_moves, uint64_t key);

  // A list of rows, with 0 for the gap. Nothing if that is not a board.
  static std::optional<SlidingBoard> FromJson(const Json& rows);
  Json ToJson() const;

  int64_t side() const { return side_; }
  Cell Gap() const;
  bool Solved() const;

  // Moves that cell's tile into the gap, and returns its number. Nothing if the cell is not next to the gap.
  std::optional<int> Slide(Cell cell);

  // A line for each row, with _ for the gap.
  std::string Picture() const;

 private:
  explicit SlidingBoard(int64_t side);

  int64_t side_;
  std::vector<int> tiles_;
};

}  // namespace reins
