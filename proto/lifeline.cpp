#include "proto/lifeline.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "base/error.h"

namespace reins {

void SendPacket(int socket, const google::protobuf::MessageLite& message) {
  const std::string packet = '.' + message.SerializeAsString();  // An empty packet would read as the end.
  send(socket, packet.data(), packet.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool ReceivePacket(int socket, google::protobuf::MessageLite& message) {
  const ssize_t size = recv(socket, nullptr, 0, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC);
  if (size <= 0) return false;
  std::string packet(size, '\0');
  return recv(socket, packet.data(), packet.size(), MSG_DONTWAIT) == size && message.ParseFromString(packet.substr(1));
}

Access AccessOf(const proto::Keys& keys) { return {keys.certificate(), keys.private_key(), keys.token()}; }

proto::Fault MakeFault(int32_t rank, const std::string& how, bool blameless) {
  proto::Fault fault;
  fault.set_rank(rank);
  fault.set_how(how);
  fault.set_blameless(blameless);
  return fault;
}

proto::ProcessLaunch AcceptLaunch(const std::string& program) {
  proto::ProcessLaunch launch;
  if (fcntl(kLaunchDescriptor, F_GET_SEALS) < 0 || !launch.ParseFromFileDescriptor(kLaunchDescriptor)) {
    throw InputError(program + " is started by an agent, not by hand. Example: reins run quickstart");
  }
  close(kLaunchDescriptor);
  fcntl(kLastWordsDescriptor, F_SETFD, FD_CLOEXEC);
  std::signal(SIGPIPE, SIG_IGN);
  prctl(PR_SET_PDEATHSIG, SIGCONT);  // A stopped process would never see that its agent has died.
  return launch;
}

bool AwaitAgent(Seconds patience) {
  pollfd lifeline{.fd = kLifelineDescriptor, .events = POLLIN | POLLRDHUP};
  poll(&lifeline, 1, static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(patience).count()));
  return (lifeline.revents & ~POLLIN) == 0;
}

bool StopSignalIsPending() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGINT) == 1 || sigismember(&pending, SIGTERM) == 1;
}

void SayLastWords(const std::string& message) {
  const std::string line = "error: " + message + "\n";
  dprintf(kLastWordsDescriptor, "%s", line.c_str());
  send(STDERR_FILENO, line.data(), line.size(), MSG_DONTWAIT | MSG_NOSIGNAL);  // The log of a frozen agent may be full.
}

}  // namespace reins
