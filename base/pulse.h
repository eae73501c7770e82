#pragma once

#include <atomic>
#include <cstdint>

namespace reins {

// The signs of progress that this process has given. The watchdog tells a slow step from a stuck one by them.
inline std::atomic<uint64_t> pulses = 0;

// Call it for each piece of work that is done, wherever the work may go on for minutes. Never call it while waiting.
inline void Pulse() { pulses.fetch_add(1, std::memory_order_relaxed); }

// The collectives with the ranks of its own team that this process has entered. Of ranks that all stand still in one
// call, the one that has entered the fewest is stuck, and the others only wait for it.
inline std::atomic<uint64_t> collectives_entered = 0;

}  // namespace reins
