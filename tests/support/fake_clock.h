#pragma once

#include <atomic>

#include "base/clock.h"

namespace reins::testing {

// Starts at 0, and moves only when told to.
class FakeClock final : public Clock {
 public:
  Seconds Now() const override { return Seconds(seconds_.load()); }
  void Advance(Seconds by) { seconds_ += by.count(); }

 private:
  std::atomic<double> seconds_ = 0;
};

}  // namespace reins::testing
