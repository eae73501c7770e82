#pragma once

// What an agent and the worker that it starts agree on. The agent runs
//
//   reins-worker SOCKET HEARTBEAT_TIMEOUT_SECONDS
//
// with SOCKET alone in a private folder, which whichever of the two ends last removes. Standard output and standard
// error are the worker's log. SIGINT, SIGTERM and SIGHUP are blocked from the start: terminals and schedulers send
// them to all of a job's processes, and the job needs its worker in order to save.

#include <filesystem>
#include <string>

namespace reins {

// A socket to the agent. The worker writes one byte once it is listening, and sees the agent's death as end of file.
inline constexpr int kLifelineDescriptor = 0;
// The agent's own standard error, for when nobody is left to read the worker's log.
inline constexpr int kLastWordsDescriptor = 3;

// Each side counts missed heartbeats rather than time, so a job that is suspended whole (Ctrl-Z) can go on later.
inline constexpr int kHeartbeatsPerTimeout = 10;

inline std::string SocketAddress(const std::filesystem::path& socket) { return "unix:" + socket.string(); }

inline void RemoveSocketAndFolder(const std::filesystem::path& socket) {
  std::error_code ignored;
  std::filesystem::remove(socket, ignored);
  std::filesystem::remove(socket.parent_path(), ignored);
}

}  // namespace reins
