#pragma once

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAStream.h>

#include <type_traits>

#include "base/error.h"
#include "engine/kernels/cuda/launches.h"
#include "engine/tensor.h"

namespace reins::cuda {

// A tensor as a kernel's argument. It converts to a pointer to its own element type, and an undefined one to null.
class Pointer {
 public:
  explicit Pointer(const Tensor& tensor) : tensor_(tensor) {}

  template <typename T>
  operator T*() const {
    if (!tensor_.defined()) return nullptr;
    using Element = std::conditional_t<std::is_same_v<const T, const Bf16>, at::BFloat16, std::remove_const_t<T>>;
    REINS_CHECK(tensor_.is_cuda() && tensor_.is_contiguous());
    return reinterpret_cast<T*>(tensor_.data_ptr<Element>());
  }

 private:
  const Tensor& tensor_;
};

inline Tensor Floats(const Tensor& beside, at::IntArrayRef sizes) {
  return at::empty(sizes, beside.options().dtype(at::kFloat));
}

inline int Size(const Tensor& tensor, int64_t dimension) { return static_cast<int>(tensor.size(dimension)); }
inline cudaStream_t CurrentStream() { return c10::cuda::getCurrentCUDAStream(); }
inline int Multiprocessors() { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; }

}  // namespace reins::cuda
