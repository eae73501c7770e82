#pragma once

#include <chrono>

namespace reins {

using Seconds = std::chrono::duration<double>;

// Passed in wherever time decides something, so that tests need not wait. They use tests/support/fake_clock.h.
class Clock {
 public:
  virtual ~Clock() = default;

  // Since an arbitrary origin. Never goes back, and any thread may ask.
  virtual Seconds Now() const = 0;
};

class SteadyClock final : public Clock {
 public:
  Seconds Now() const override { return std::chrono::steady_clock::now().time_since_epoch(); }
};

}  // namespace reins
