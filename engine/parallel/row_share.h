#pragma once

#include "engine/parallel/group.h"

namespace reins {

// Rows dealt out over a group: each rank has as many, in order, and the last are made up with zeros. For a rank that is
// alone, every call returns its argument.
class RowShare {
 public:
  RowShare(Group group, int64_t rows);

  int64_t own_rows() const { return own_rows_; }

  // From all rows to this rank's, and back.
  Tensor Take(const Tensor& all) const;
  Tensor Gather(const Tensor& own) const;

  // From all rows of this rank's columns, to this rank's rows of the first `columns` of all ranks' columns, and back.
  Tensor ToOwnRows(const Tensor& own_columns, int64_t columns) const;
  Tensor ToOwnColumns(const Tensor& own_rows) const;

  // With the rows that make up the last ranks'.
  Tensor Padded(const Tensor& all) const;

 private:
  Group group_;
  int64_t rows_;
  int64_t own_rows_;
};

}  // namespace reins
