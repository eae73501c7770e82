#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "proto/store.pb.h"

namespace reins {

// How an attempt ended.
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
  explicit Attempt(const proto::StoredJob& job) : shares_(job.job().shares_size()) {}

  static std::string IdOf(const proto::StoredJob& job);

  // Takes in a report from the node of that share, whose `report` of this attempt may be null. Updates the job's
  // progress, and returns the new lines of its log.
  std::vector<std::string> Hear(proto::StoredJob& job, int share, const proto::AttemptReport* report, double now);
  // `why` completes "was lost with its node, which".
  void LoseShare(proto::StoredJob& job, int share, const std::string& why);
  // A process that hangs in a driver or a file system outlasts SIGKILL. True if the attempt has just been given up on,
  // having taken too long to end. `now` is on an AwakeClock.
  bool GiveUpIfStuck(const proto::StoredJob& job, Seconds heartbeat_timeout, Seconds now);

  const std::optional<Verdict>& fault() const { return fault_; }
  bool Launched(int share) const { return shares_.at(share).launched; }
  proto::DriverOrders Orders(const proto::StoredJob& job) const;

  // Once no process of it is left, as far as anyone can tell.
  std::optional<Verdict> Ended(const proto::StoredJob& job) const;

 private:
  struct Share {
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

  void Blame(proto::StoredJob& job, const proto::Fault& fault);
  std::string LastLines(int32_t rank);

  std::vector<Share> shares_;
  std::map<int32_t, Member> members_;  // By rank.
  std::optional<Verdict> fault_;
  std::optional<proto::DriverState::Result> result_;
  std::optional<Seconds> ending_since_;
};

}  // namespace reins
