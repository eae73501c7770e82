#pragma once

#include "engine/tensor.h"

namespace reins {

// Matrix products, on whichever library suits the device. Operands may be transposed or a range of columns, and `out`
// may be float32 where they are bfloat16.
Tensor Product(const Tensor& a, const Tensor& b);
void SetToProduct(const Tensor& out, const Tensor& a, const Tensor& b);
void AddProduct(const Tensor& out, const Tensor& a, const Tensor& b, double scale = 1);

}  // namespace reins
