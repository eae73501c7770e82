#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "controller/service/parts.h"
#include "proto/store.pb.h"

namespace reins {

// How an attempt ended, or one of its separate generators.
struct Verdict {
  proto::DriverState::Result::Kind kind = proto::DriverState::Result::TRANSIENT;
  std::string message;
  bool blameless = false;
  std::string node;  // Where the fault was, if that is known.
};

// What the controller knows of a running attempt beyond its stored record. All of it comes from the nodes' reports, so
// a restarted controller has it again after one heartbeat. `job` is always the attempt's own.
class Attempt {
 public:
  // Takes in a report from the node of that part, whose `report` of it may be null. Updates the job's progress, and
  // returns the new lines of its log.
  std::vector<std::string> Hear(proto::StoredJob& job, const Part& part, const proto::AttemptReport* report,
                                double now);
  // `why` completes "was lost with its node, which".
  void LosePart(proto::StoredJob& job, const Part& part, const std::string& why);
  // A process that hangs in a driver or a file system outlasts SIGKILL. True if the attempt has just been given up on,
  // having taken too long to end. `now` is on an AwakeClock.
  bool GiveUpIfStuck(const proto::StoredJob& job, Seconds heartbeat_timeout, Seconds now);

  const std::optional<Verdict>& fault() const { return fault_; }
  // By rank. One that was retired has no message.
  const std::map<int32_t, Verdict>& ended_generators() const { return ended_generators_; }
  // Call it once generators have been taken from the job.
  void ForgetGenerators(const proto::StoredJob& job);

  bool Ending(const proto::StoredJob& job) const { return !job.attempt().abort().empty() || result_; }
  bool Launched(const Part& part) const;
  proto::DriverOrders Orders(const proto::StoredJob& job, const Part& part) const;

  // Once no process of it is left, as far as anyone can tell.
  std::optional<Verdict> Ended(const proto::StoredJob& job) const;

 private:
  struct PartState {
    bool heard = false;  // Since the controller started.
    bool launched = false;
    bool done = false;
    int64_t lines = 0;
  };
  struct Member {
    int64_t pid = 0;
    std::string address;
    std::deque<std::string> last_lines;
  };

  std::vector<std::string> HearLines(const proto::Job& job, PartState& part, const proto::AttemptReport& report);
  void HearDriver(proto::StoredJob& job, const proto::DriverState& driver, double now);
  void Blame(proto::StoredJob& job, const Part& part, const proto::Fault& fault);
  Verdict Explain(const proto::Job& job, const proto::Fault& fault);
  std::string LastLines(int32_t rank, bool or_the_jobs);

  std::map<int32_t, PartState> parts_;  // By first rank.
  std::map<int32_t, Member> members_;   // By rank.
  std::map<int32_t, Verdict> ended_generators_;
  std::optional<Verdict> fault_;
  std::optional<proto::DriverState::Result> result_;
  std::optional<Seconds> ending_since_;
};

}  // namespace reins
