#include "engine/parallel/group.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "base/pulse.h"

namespace reins {
namespace {

// Asked for just before each collective. NCCL then uses the current stream, and has no work to return.
template <typename Options>
Options InOrder(Options options = {}) {
  ++collectives_entered;
  options.asyncOp = false;
  return options;
}

void Await(const c10::intrusive_ptr<c10d::Work>& work) {
  if (work) work->wait();
  Pulse();
}

}  // namespace

Group::Group(std::shared_ptr<c10d::Backend> backend, at::Device device)
    : backend_(std::move(backend)), device_(device), rank_(backend_->getRank()), size_(backend_->getSize()) {}

void Group::Sum(const Tensor& tensor) const {
  if (alone()) return;
  std::vector tensors{tensor};
  Await(backend_->allreduce(tensors, InOrder<c10d::AllreduceOptions>()));
}

void Group::SumOnto(int64_t root, const Tensor& tensor) const {
  if (alone()) return;
  std::vector tensors{tensor};
  Await(backend_->reduce(tensors, InOrder(c10d::ReduceOptions{.rootRank = root})));
}

void Group::Broadcast(int64_t root, const Tensor& tensor) const {
  if (alone()) return;
  std::vector tensors{tensor};
  Await(backend_->broadcast(tensors, InOrder(c10d::BroadcastOptions{.rootRank = root})));
}

void Group::GatherInto(const Tensor& all, const Tensor& own) const {
  if (alone()) {
    all.copy_(own);
  } else {
    Await(backend_->_allgather_base(Writable(all), Writable(own), InOrder<c10d::AllgatherOptions>()));
  }
}

Tensor Group::Gather(const Tensor& own) const {
  if (alone()) return own;
  std::vector<int64_t> sizes = own.sizes().vec();
  sizes[0] *= size_;
  Tensor all = own.new_empty(sizes);
  GatherInto(all, own.contiguous());
  return all;
}

Tensor Group::Exchange(const Tensor& parts) const {
  if (alone()) return parts;
  Tensor sent = parts.contiguous();
  Tensor received = at::empty_like(sent);
  std::vector<int64_t> equal;
  Await(backend_->alltoall_base(received, sent, equal, equal, InOrder<c10d::AllToAllOptions>()));
  return received;
}

std::function<void()> Group::BeginSumAndScatter(const Tensor& all, const Tensor& own) const {
  if (alone()) return [all, own] { own.copy_(all); };
  ++collectives_entered;
  return [work = backend_->_reduce_scatter_base(Writable(own), Writable(all))] { Await(work); };
}

int64_t Group::Most(int64_t own) const {
  if (alone()) return own;
  std::vector tensors{at::full({1}, own, at::device(device_).dtype(at::kLong))};
  Await(backend_->allreduce(tensors, InOrder(c10d::AllreduceOptions{.reduceOp = c10d::ReduceOp::MAX})));
  return tensors[0].item<int64_t>();
}

std::string Group::BroadcastBytes(int64_t root, std::string bytes) const {
  bytes.resize(Most(rank_ == root ? std::ssize(bytes) : 0));
  const Tensor host = at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte);
  const Tensor moved = host.to(device_);
  Broadcast(root, moved);
  if (rank_ != root) host.copy_(moved);
  return bytes;
}

void Group::Abort() const {
  if (backend_) backend_->abort();
}

}  // namespace reins
