#pragma once

#include <chrono>

namespace reins {

using Seconds = std::chrono::duration<double>;

// Passed in wherever time decides something, so that tests need not wait. They use tests/support/fake_clock.h.
class Clock {
 public:
  virtual ~Clock() = default;

  // Since an origin of its own. Any thread may ask.
  virtual Seconds Now() const = 0;
};

class SteadyClock final : public Clock {
 public:
  Seconds Now() const override { return std::chrono::steady_clock::now().time_since_epoch(); }
};

// Seconds since 1970, for times that are stored or shown.
class WallClock final : public Clock {
 public:
  Seconds Now() const override { return std::chrono::system_clock::now().time_since_epoch(); }
};

}  // namespace reins
