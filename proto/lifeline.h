#pragma once

// What an agent and a driver or worker that it starts agree on.
//
// Standard output and standard error are the process's log. SIGINT, SIGTERM and SIGHUP are blocked from the start:
// terminals and schedulers send them to all of a job's processes, and the job needs them all in order to save.

#include <cstdint>
#include <string>

#include "base/clock.h"
#include "proto/access.h"
#include "proto/agent.pb.h"

namespace reins {

// A socket with one message a packet. A driver gets DriverOrders and sends DriverState, and a worker sends its Process.
inline constexpr int kLifelineDescriptor = 0;
// The agent's own standard error, for when nobody is left to read the log.
inline constexpr int kLastWordsDescriptor = 3;
// A file in memory with a ProcessLaunch. Arguments would show its secrets to every user.
inline constexpr int kLaunchDescriptor = 4;

inline constexpr int32_t kDriverRank = -1;

// How long a driver has to record that its attempt was aborted.
inline constexpr Seconds kAbortGrace{3};

// Neither waits. A message that finds the socket full is dropped: the next heartbeat says it all again.
void SendPacket(int socket, const google::protobuf::MessageLite& message);
bool ReceivePacket(int socket, google::protobuf::MessageLite& message);

Access AccessOf(const proto::Keys& keys);
proto::Fault MakeFault(int32_t rank, const std::string& how, bool blameless = false);

// The rest is for the driver or worker.

// Throws InputError if no agent started this process.
proto::ProcessLaunch AcceptLaunch(const std::string& program);

// Waits at most `patience` for a packet. False if the agent has died.
bool AwaitAgent(Seconds patience);

bool StopSignalIsPending();

// To the log, and to the agent's standard error.
void SayLastWords(const std::string& message);

}  // namespace reins
