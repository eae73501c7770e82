#pragma once

#include <atomic>
#include <cstdint>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "algorithms/groups.h"
#include "algorithms/rollouts/dialogue.h"
#include "algorithms/rollouts/failure_watch.h"
#include "algorithms/rollouts/prompt_data.h"
#include "algorithms/timings.h"

namespace reins {

// Carries each response to its environment as soon as it is written, and each observation back as soon as it is given,
// so that no sample waits for another. For the loop's thread.
class Exchange {
 public:
  // How a batch of rows is sampled.
  struct Draw {
    const PromptSource& source;
    int64_t group_size;
    Sampling sampling;
    uint64_t key;
    size_t first_group = 0;
    bool urgent = false;
  };

  // The samples of one such batch, group after group.
  struct Samples {
    std::vector<Topic> topics;
    std::vector<Dialogue> dialogues;
  };

  using Ticket = uint64_t;

  Exchange(const PreparedJob& job, const Groups& groups);
  ~Exchange();

  // Makes the prompts. The next Await submits them.
  Ticket Open(const Draw& draw, std::span<const int64_t> rows);
  // Returns once those samples are graded. Others move on meanwhile, and also afterwards, on another thread, if they
  // have turns to take or slow rewards to get. Throws Error if an environment keeps failing.
  Samples Await(Ticket ticket, Timings& timings);

 private:
  struct Order;
  struct Place;
  struct Answered;
  class Mailbox;

  void Introduce(Topic& topic) const;
  void Pump(bool awaits_generators);
  void Hear(std::vector<GeneratedGroup> finished, std::vector<NextTurn>& turns);
  void Answer(std::vector<Answered> answers, std::vector<NextTurn>& turns);
  void Close(const Place& place);
  Place Find(uint64_t sample);
  bool Generating() const;
  void StartRelay();
  void StopRelay();

  const PreparedJob& job_;
  const PromptData& data_;
  GenerationGroup& generation_;
  const bool slow_;  // Whether environments do more than compute for a moment, once.
  std::map<std::string, std::shared_ptr<Environment>> environments_;
  std::shared_ptr<Mailbox> mailbox_;
  FailureWatch failures_;
  bool told_of_turn_limit_ = false;

  // While the relay runs, these are its own.
  std::list<Order> orders_;
  std::vector<GroupRequest> unsent_;
  uint64_t next_sample_ = 0;  // It names a conversation. A request has the number of its first.

  std::atomic<bool> relaying_ = false;
  std::future<void> relay_;
};

}  // namespace reins
