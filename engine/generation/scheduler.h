#pragma once

#include <list>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "engine/engine.h"
#include "engine/kernels/decode_context.h"

namespace reins {

// Tokens whose keys and values must be in the cache before a step: new prompts, and responses that lost their pages.
struct Prefill {
  Batch batch;
  std::vector<std::vector<int32_t>> prompt_pages;  // By prompt; empty if it is cached already.
  std::vector<std::vector<int32_t>> sample_pages;  // By sample.
};

struct DecodeRow {
  static constexpr int32_t kNoRow = -1;

  // The input is the token that this row of the step before draws, which the host has not seen yet; or else `token`.
  int32_t previous_row = kNoRow;
  TokenId token = 0;
  int32_t position = 0;
  int32_t slot = kNoSlot;
  Sampling sampling;
  double uniform = 0;
};

struct DecodeStep {
  Prefill prefill;
  std::vector<DecodeRow> rows;
  DecodeContext context;
};

// Decides what each decode step runs, and owns the cache's pages. It touches no tensor.
//
// Planning runs one step ahead of results: Plan(t + 1) comes before Record(t), and Record(t) before Plan(t + 2). So a
// response runs for one step past its stop token, and that draw is dropped. Older requests have priority: when pages
// run out the youngest response gives up its own, and is recomputed later.
//
// A conversation keeps its pages while it awaits its next turn, and is the first to give them up. Its observation goes
// through rows that the step has to spare, a token each, unless recomputing the whole conversation is cheaper.
class Scheduler {
 public:
  // Any one request's prompt and longest response must fit in `pages`.
  Scheduler(int64_t max_rows, int64_t pages, StopRule stop_rule);
  ~Scheduler();

  void Submit(GroupRequest request, int32_t weight_version);
  // These two are for a conversation that awaits its next turn. Its length includes the prompt.
  void Continue(NextTurn turn);
  int64_t LengthBefore(const NextTurn& turn) const;

  // The next step takes every page back, so that all is recomputed.
  void ForgetCache() { forget_ = true; }

  // A step with no rows is not to be run or recorded.
  DecodeStep Plan();
  // Takes the draws of the oldest step not yet recorded, by row, and returns the groups and turns that they finish.
  std::vector<GeneratedGroup> Record(const TokenId* tokens, const float* log_probs);

  // Conversations may still await their next turns.
  bool Idle() const { return running_ == 0 && waiting_ == 0 && unrecorded_.empty(); }
  int64_t free_pages() const { return std::ssize(free_pages_); }
  int64_t preemptions() const { return preemptions_; }

 private:
  enum class State : uint8_t { kWaiting, kRunning, kListening, kFinished };
  struct Sequence;
  struct Group;
  using Groups = std::list<std::shared_ptr<Group>>;
  struct RowOwner {
    std::shared_ptr<Group> group;
    int index;
    int32_t turn;  // The draw is dropped unless the sequence is still in this one.
  };

  Groups& QueueOf(bool urgent) { return urgent ? urgent_ : ordinary_; }
  void ResumeCachedSequences();
  void GrowRunningSequences();
  void PreemptYoungest();
  void EvictYoungestIdle();
  int64_t UnfedTokens() const;
  void AdmitWaitingSequences(Prefill& prefill);
  bool Admit(Group& group, int64_t rows, Prefill& prefill);
  void AddRows(const std::shared_ptr<Group>& group, DecodeStep& step, std::vector<RowOwner>& owners,
               int64_t& spare_rows);
  void EndTurn(const RowOwner& owner, std::vector<GeneratedGroup>& finished);
  void Finish(const std::shared_ptr<Group>& group, Sequence& sequence);
  void Move(Group& group, Sequence& sequence, State state);
  void Allocate(std::vector<int32_t>& pages, int64_t count);
  void Release(Group& group, Sequence& sequence);

  int64_t max_rows_;
  StopRule stop_rule_;
  std::vector<int32_t> free_pages_;
  Groups groups_;  // Urgent ones first, and then the oldest.
  // Those whose turn has not come. They are kept apart so that a step costs the same however many there are.
  Groups urgent_;
  Groups ordinary_;
  std::list<std::vector<RowOwner>> unrecorded_;
  std::map<std::pair<uint64_t, int32_t>, std::shared_ptr<Group>> listening_;  // By request and response.
  int64_t running_ = 0;
  int64_t waiting_ = 0;
  int64_t cached_ = 0;  // The sequences that have pages: all that run, and some conversations that do not.
  int64_t preemptions_ = 0;
  bool preempted_ = false;  // A running sequence, in this Plan.
  bool forget_ = false;
};

}  // namespace reins
