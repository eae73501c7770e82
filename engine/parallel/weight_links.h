#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "engine/device/device.h"
#include "engine/engine.h"
#include "engine/parallel/group.h"
#include "spec/parameters.h"

namespace reins {

// Carries the policy's trained weights from trainers to separate generators. Engine states what the calls do.
class WeightLinks {
 public:
  // The device outlives it. `weights` is this rank's flat buffer of what is trained, laid out for `slicing`.
  WeightLinks(Seat seat, Device& device, const ModelShape& shape, TrainingSettings training, const Slicing& slicing,
              Tensor weights);

  void Send(const WeightLink& link);
  void Receive(const WeightLink& link);
  void Drop(const std::string& name);

 private:
  // Each sender broadcasts its buckets in turn, and `take` is given each once it is queued.
  void Relay(const WeightLink& link, int64_t rank,
             const std::function<void(const ParameterLayout&, const ParameterLayout::Bucket&, const Tensor&)>& take);
  Group Connect(const WeightLink& link, int64_t rank);
  void ThrowIfDropped(const std::string& name);

  const Seat seat_;
  Device& device_;
  const ModelShape shape_;
  const TrainingSettings training_;
  const ParameterLayout layout_;
  const Tensor weights_;

  std::mutex mutex_;
  std::map<std::string, Group> groups_;
  std::set<std::string> dropped_;
};

}  // namespace reins
