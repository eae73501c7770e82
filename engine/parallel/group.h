#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/tensor.h"

namespace c10d {
class Backend;
}

namespace reins {

// Ranks that make the same calls in the same order. Tensors are contiguous and on the group's device. On a GPU a call
// is queued on the current stream, and may be captured in a graph. A group of one rank communicates nothing.
class Group {
 public:
  Group() = default;
  Group(std::shared_ptr<c10d::Backend> backend, at::Device device);

  int64_t rank() const { return rank_; }
  int64_t size() const { return size_; }
  bool alone() const { return size_ == 1; }

  // These three work in place.
  void Sum(const Tensor& tensor) const;
  void SumOnto(int64_t root, const Tensor& tensor) const;  // Leaves the others' undefined in value.
  void Broadcast(int64_t root, const Tensor& tensor) const;

  // Joins the ranks' tensors along the first dimension. `own` may be this rank's part of `all`.
  void GatherInto(const Tensor& all, const Tensor& own) const;
  Tensor Gather(const Tensor& own) const;
  // Cuts the first dimension into equal parts, and sends part i to rank i. Part i of the result came from rank i.
  Tensor Exchange(const Tensor& parts) const;
  // Starts to sum `all` over the ranks, with part i going to rank i's `own`, beside whatever is queued next. Until the
  // result has been called, both tensors are the group's.
  std::function<void()> BeginSumAndScatter(const Tensor& all, const Tensor& own) const;

  // These wait for the device.
  int64_t Most(int64_t own) const;
  int64_t Least(int64_t own) const { return -Most(-own); }
  std::string BroadcastBytes(int64_t root, std::string bytes) const;

  // From any thread: makes calls that wait for a lost rank return. The group is of no use afterwards.
  void Abort() const;

 private:
  std::shared_ptr<c10d::Backend> backend_;
  at::Device device_ = at::kCPU;
  int64_t rank_ = 0;
  int64_t size_ = 1;
};

}  // namespace reins
