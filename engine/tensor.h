#pragma once

#include <ATen/ATen.h>

#include <cstdint>
#include <vector>

namespace reins {

using at::Tensor;

// A Tensor is a handle, so a const one can be written to; only libtorch's "out" functions ask for a non-const one.
inline Tensor& Writable(const Tensor& tensor) { return const_cast<Tensor&>(tensor); }

// Page-locked if `device` is a GPU, so that copies to and from it need not wait.
inline Tensor HostBuffer(at::IntArrayRef sizes, at::ScalarType type, at::Device device) {
  return at::empty(sizes, at::TensorOptions(type).pinned_memory(device.is_cuda()));
}

// Queues a copy of `values` to the front of the vector `destination`, whose type must be theirs.
template <typename T>
void UploadInto(const std::vector<T>& values, const Tensor& destination) {
  const Tensor host = HostBuffer({std::ssize(values)}, c10::CppTypeToScalarType<T>::value, destination.device());
  std::copy(values.begin(), values.end(), host.data_ptr<T>());
  destination.narrow(0, 0, host.numel()).copy_(host, /*non_blocking=*/true);
}

template <typename T>
Tensor Upload(const std::vector<T>& values, at::Device device) {
  Tensor result = at::empty({std::ssize(values)}, at::device(device).dtype<T>());
  UploadInto(values, result);
  return result;
}

// Waits for the device.
template <typename T>
std::vector<T> Download(const Tensor& tensor) {
  const Tensor host = tensor.to(at::kCPU, c10::CppTypeToScalarType<T>::value).contiguous();
  return {host.data_ptr<T>(), host.data_ptr<T>() + host.numel()};
}

}  // namespace reins
