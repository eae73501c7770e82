#pragma once

#include "engine/tensor.h"

namespace reins {

// Matrix products, on whichever library suits the device. Operands may be transposed or a range of columns, and `out`
// may be float32 where they are bfloat16.
Tensor Product(const Tensor& a, const Tensor& b);
// A bias is added to each row. With one, `out` is contiguous and has the operands' type.
void SetToProduct(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias = {});
void AddProduct(const Tensor& out, const Tensor& a, const Tensor& b, double scale = 1);

}  // namespace reins
