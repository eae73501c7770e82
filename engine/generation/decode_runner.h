#pragma once

#include <functional>
#include <map>
#include <memory>

#include "engine/device/device.h"
#include "engine/generation/scheduler.h"
#include "engine/model/decoder.h"

namespace reins {

// Runs the steps that the scheduler plans. On a GPU a step, sampling included, is one of a few graphs, all captured
// by the constructor: nothing here waits for the device.
class DecodeRunner {
 public:
  // A step's draws, by row. They may be read once `wait` has returned.
  struct Draws {
    std::function<void()> wait;
    Tensor host;

    const TokenId* Tokens() const { return host.const_data_ptr<TokenId>(); }
    const float* LogProbs() const { return reinterpret_cast<const float*>(Tokens() + host.size(1)); }
  };

  // Its arguments outlive it.
  DecodeRunner(Device& device, const Decoder& decoder, const KvCache& cache, const MemoryPlan& plan);

  Draws Launch(const DecodeStep& step);

  int64_t graphs_captured() const { return std::ssize(graphs_); }

 private:
  void RunPrefill(const Prefill& prefill) const;
  void UploadRows(const std::vector<DecodeRow>& rows) const;
  void Decode(int64_t rows) const;

  Device& device_;
  const Decoder& decoder_;
  const KvCache& cache_;
  const MemoryPlan& plan_;
  int64_t capacity_;  // Rows.
  std::unique_ptr<PagedAttention> attention_;
  Tensor columns_;  // int32 [Column, capacity]: all that a step reads and writes, at fixed addresses.
  std::map<int64_t, std::function<void()>> graphs_;  // By rows.
};

}  // namespace reins
