#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/secrets.h"
#include "controller/agent/child_process.h"
#include "controller/agent/devices.h"
#include "proto/agent.pb.h"

namespace reins {

struct Programs {
  std::filesystem::path reins;
  std::filesystem::path worker;

  static Programs BesideThisOne();
};

// The processes of one part of an attempt (proto/agent.proto). Nothing here waits, and times are on an AwakeClock.
class LocalAttempt {
 public:
  // A process that cannot be started becomes the attempt's fault.
  LocalAttempt(const proto::AttemptOrders& orders, const Programs& programs, const Devices& devices,
               Seconds heartbeat_timeout, Seconds now);

  void Obey(const proto::DriverOrders& orders);
  void Stop();
  // Ends it for a cause that only this agent knows.
  void Abandon(const std::string& how);

  void AddSources(std::vector<pollfd>& sources) const;
  // Takes in what the processes have done, and does what is due. True if there is news for the controller.
  bool Tend(Seconds now);

  const proto::AttemptReport& report() const { return report_; }
  // The controller has this many of the lines, counted from the first.
  void Acknowledge(int64_t lines);

 private:
  struct Member {
    Member(ChildProcess::Start start, Seconds now) : process(std::move(start)), heard_at(now) {}

    ChildProcess process;
    Seconds heard_at;
  };

  void Watch(int32_t rank, Member& member, Seconds now);
  void HearDriver(Member& driver, Seconds now);
  void AddLine(int32_t rank, const std::string& text);
  void DropLines(int count);
  void Blame(const proto::Fault& fault);
  bool WorkersAreDoomed() const;
  void KillWhatIsDue(Seconds now);

  const Seconds timeout_;
  const std::vector<std::string> variables_;
  const SecretMask mask_;
  std::map<int32_t, Member> members_;  // By rank.

  proto::DriverOrders orders_;
  std::optional<Seconds> ordered_at_;  // When the driver was last sent them. None if they have changed since.
  std::optional<Seconds> ending_since_;

  proto::AttemptReport report_;
  size_t line_bytes_ = 0;
  bool news_ = true;
};

}  // namespace reins
