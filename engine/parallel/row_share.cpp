#include "engine/parallel/row_share.h"

#include "base/arithmetic.h"

namespace reins {

RowShare::RowShare(Group group, int64_t rows)
    : group_(std::move(group)), rows_(rows), own_rows_(CeilDiv(rows, group_.size())) {}

Tensor RowShare::Padded(const Tensor& all) const {
  if (own_rows_ * group_.size() == rows_) return all;
  std::vector<int64_t> padding(2 * all.dim());
  padding.back() = (own_rows_ * group_.size()) - rows_;
  return at::constant_pad_nd(all, padding);
}

Tensor RowShare::Take(const Tensor& all) const {
  if (group_.alone() || !all.defined()) return all;
  return Padded(all).narrow(0, group_.rank() * own_rows_, own_rows_).contiguous();
}

Tensor RowShare::Gather(const Tensor& own) const { return group_.Gather(own).narrow(0, 0, rows_); }

Tensor RowShare::ToOwnRows(const Tensor& own_columns, int64_t columns) const {
  if (group_.alone()) return own_columns;
  const Tensor by_sender = group_.Exchange(Padded(own_columns)).view({group_.size(), own_rows_, -1});
  return by_sender.transpose(0, 1).flatten(1).narrow(1, 0, columns).contiguous();
}

Tensor RowShare::ToOwnColumns(const Tensor& own_rows) const {
  if (group_.alone()) return own_rows;
  const Tensor wide = at::constant_pad_nd(own_rows, {0, RoundUp(own_rows.size(1), group_.size()) - own_rows.size(1)});
  return group_.Exchange(wide.view({own_rows_, group_.size(), -1}).transpose(0, 1)).flatten(0, 1).narrow(0, 0, rows_);
}

}  // namespace reins
