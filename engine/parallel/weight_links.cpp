#include "engine/parallel/weight_links.h"

#include <thread>

#include "base/error.h"
#include "engine/model/weights.h"
#include "engine/parallel/backends.h"
#include "spec/adapters.h"

namespace reins {
namespace {

// Copies what two slices of one tensor have in common.
void CopyOverlap(const NamedTensor& source, Tensor from, const NamedTensor& destination, Tensor to) {
  for (size_t dimension = 0; dimension < source.shape.size(); ++dimension) {
    const auto first = dimension == 0 ? &NamedTensor::first_row : &NamedTensor::first_column;
    const int64_t begin = std::max(source.*first, destination.*first);
    const int64_t end =
        std::min(source.*first + source.shape[dimension], destination.*first + destination.shape[dimension]);
    if (begin >= end) return;
    from = from.narrow(static_cast<int64_t>(dimension), begin - source.*first, end - begin);
    to = to.narrow(static_cast<int64_t>(dimension), begin - destination.*first, end - begin);
  }
  to.copy_(from);
}

}  // namespace

WeightLinks::WeightLinks(Seat seat, Device& device, const ModelShape& shape, TrainingSettings training,
                         const Slicing& slicing, Tensor weights)
    : seat_(std::move(seat)),
      device_(device),
      shape_(shape),
      training_(std::move(training)),
      layout_(TrainedLayout(shape_, training_, slicing)),
      weights_(std::move(weights)) {}

void WeightLinks::Send(const WeightLink& link) {
  device_.AdoptThread();
  Relay(link, layout_.slicing.member, [](const auto&...) {});
}

void WeightLinks::Receive(const WeightLink& link) {
  const auto take = [&](const ParameterLayout& theirs, const ParameterLayout::Bucket& bucket, const Tensor& values) {
    for (const auto& [name, source] : theirs.by_name) {
      if (source.offset < bucket.begin || source.offset >= bucket.end) continue;
      const NamedTensor& destination = layout_.by_name.at(name);
      CopyOverlap(source, View(values, {source.offset - bucket.begin, source.shape}), destination,
                  View(weights_, destination));
    }
  };
  Relay(link, link.sender.tensor + layout_.slicing.member, take);
}

void WeightLinks::Relay(
    const WeightLink& link, int64_t rank,
    const std::function<void(const ParameterLayout&, const ParameterLayout::Bucket&, const Tensor&)>& take) {
  const Group group = Connect(link, rank);
  for (int64_t sender = 0; sender < link.sender.tensor; ++sender) {
    const ParameterLayout theirs = TrainedLayout(shape_, training_, Slicing::Of(link.sender, sender));
    for (const ParameterLayout::Bucket& bucket : theirs.buckets) {
      ThrowIfDropped(link.name);
      const Tensor values =
          rank == sender ? weights_.slice(0, bucket.begin, bucket.end) : weights_.new_empty({bucket.Elements()});
      group.Broadcast(sender, values);
      take(theirs, bucket, values);
    }
  }
  device_.Mark()();
  ThrowIfDropped(link.name);  // An aborted kernel ends like one that is done.
}

Group WeightLinks::Connect(const WeightLink& link, int64_t rank) {
  ThrowIfDropped(link.name);
  std::unique_lock lock(mutex_);
  if (groups_.contains(link.name)) return groups_.at(link.name);
  lock.unlock();
  Group group = ConnectGroup(seat_, "links/" + link.name, rank, link.sender.tensor + link.receivers, device_.Torch());
  lock.lock();
  if (!dropped_.contains(link.name)) groups_[link.name] = group;
  return group;
}

void WeightLinks::Drop(const std::string& name) {
  const std::lock_guard lock(mutex_);
  dropped_.insert(name);
  // Aborting may itself wait, for a call that is stuck inside the library.
  if (auto entry = groups_.extract(name)) std::thread([group = std::move(entry.mapped())] { group.Abort(); }).detach();
}

void WeightLinks::ThrowIfDropped(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (dropped_.contains(name)) throw TransientError("the link to a generator was dropped");
}

}  // namespace reins
