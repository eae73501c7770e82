#include "engine/generation/scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/random.h"

namespace reins {
namespace {

// Rough costs, in tokens of a prefill. A row also reads its whole context and computes logits.
constexpr int64_t kRowCost = 3;
constexpr int64_t kPassCost = 512;  // Of a decode step or a prefill, however small.

constexpr int32_t kNoTurn = -1;

bool RecomputingIsCheaper(int64_t cached_tokens, int64_t new_tokens, int64_t max_rows) {
  const int64_t by_rows = std::max(new_tokens * kRowCost, new_tokens / max_rows * kPassCost);
  return kPassCost + cached_tokens + new_tokens < by_rows;
}

}  // namespace

struct Scheduler::Sequence {
  State state = State::kWaiting;
  Tokens history;  // Its earlier turns, with their observations.
  Response response;
  int32_t turn = 0;
  std::unique_ptr<GroupRequest> later_request;  // What ends a turn after the first.
  std::vector<int32_t> pages;
  // Inputs planned so far. The first is the prompt's last token, so input i draws token i of the continuation.
  int32_t fed = 0;
  int32_t last_row = DecodeRow::kNoRow;

  int32_t Given() const { return static_cast<int32_t>(history.size()); }
  int32_t Known() const { return Given() + static_cast<int32_t>(response.tokens.size()); }
  // The inputs to come whose draws are not wanted.
  int32_t Unfed() const { return std::max(Given() - fed, 0); }
};

struct Scheduler::Group {
  GroupRequest request;
  std::vector<Sequence> sequences;
  std::vector<int32_t> prompt_pages;  // Held while any sequence has pages.
  int32_t cached = 0;
  int32_t running = 0;
  int32_t finished = 0;

  int32_t SharedTokens() const { return static_cast<int32_t>(request.prompt.size()) - 1; }
  const GroupRequest& RequestOf(const Sequence& sequence) const {
    return sequence.later_request ? *sequence.later_request : request;
  }
  bool Decodes(const Sequence& sequence) const {
    return sequence.state == State::kRunning && sequence.fed < sequence.Given() + RequestOf(sequence).max_new_tokens;
  }
  // The next input, or the last that is known if the next is still being drawn.
  TokenId InputOf(const Sequence& sequence) const {
    const int32_t known = std::min(sequence.fed, sequence.Known());
    if (known == 0) return request.prompt.back();
    return known <= sequence.Given() ? sequence.history[known - 1] : sequence.response.tokens.back();
  }
};

Scheduler::Scheduler(int64_t max_rows, int64_t pages, StopRule stop_rule)
    : max_rows_(max_rows), stop_rule_(std::move(stop_rule)), free_pages_(pages) {
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

Scheduler::~Scheduler() = default;

void Scheduler::Submit(GroupRequest request, int32_t weight_version) {
  auto group = std::make_shared<Group>();
  for (int32_t i = 0; i < request.responses; ++i) {
    group->sequences.push_back({.history = request.history, .response = {.weight_version = weight_version}});
  }
  waiting_ += request.responses;
  group->request = std::move(request);
  QueueOf(group->request.urgent).push_back(std::move(group));
}

void Scheduler::Continue(NextTurn turn) {
  const auto listener = listening_.extract({turn.id, turn.response});
  REINS_CHECK(!listener.empty());
  Group& group = *listener.mapped();
  Sequence& sequence = group.sequences[turn.response - group.request.first_response];
  if (turn.Ends()) {
    Finish(listener.mapped(), sequence);
    return;
  }
  if (RecomputingIsCheaper(group.SharedTokens() + sequence.Given(), std::ssize(turn.observation), max_rows_)) {
    Release(group, sequence);
  }
  sequence.history.insert(sequence.history.end(), turn.observation.begin(), turn.observation.end());
  sequence.later_request = std::make_unique<GroupRequest>(
      GroupRequest{.id = turn.id, .max_new_tokens = turn.max_new_tokens, .stop_strings = std::move(turn.stop_strings)});
  Move(group, sequence, State::kWaiting);
}

int64_t Scheduler::LengthBefore(const NextTurn& turn) const {
  const Group& group = *listening_.at({turn.id, turn.response});
  return std::ssize(group.request.prompt) + group.sequences[turn.response - group.request.first_response].Given();
}

DecodeStep Scheduler::Plan() {
  DecodeStep step;
  preempted_ = false;
  while (forget_ && cached_ > running_) EvictYoungestIdle();
  while (forget_ && running_ > 0) PreemptYoungest();
  forget_ = false;
  if (waiting_ > 0 && cached_ > running_) ResumeCachedSequences();
  GrowRunningSequences();
  // A preempted sequence still has a draw on its way, so it must not return before the next Record.
  if (!preempted_ && waiting_ > 0) AdmitWaitingSequences(step.prefill);

  std::vector<RowOwner> owners;
  int64_t spare_rows = max_rows_ - running_;
  for (const std::shared_ptr<Group>& group : groups_) {
    if (group->running > 0) AddRows(group, step, owners, spare_rows);
  }
  REINS_CHECK(!owners.empty() || !unrecorded_.empty() || Idle());
  if (!owners.empty()) unrecorded_.push_back(std::move(owners));
  return step;
}

// They go ahead of older sequences that lack pages, which could only take theirs.
void Scheduler::ResumeCachedSequences() {
  for (const std::shared_ptr<Group>& group : groups_) {
    if (group->cached == group->running) continue;
    for (Sequence& sequence : group->sequences) {
      if (running_ == max_rows_) return;
      if (sequence.state == State::kWaiting && !sequence.pages.empty()) Move(*group, sequence, State::kRunning);
    }
  }
}

void Scheduler::GrowRunningSequences() {
  for (const std::shared_ptr<Group>& group : groups_) {
    if (group->running == 0) continue;
    for (Sequence& sequence : group->sequences) {
      while (sequence.fed + sequence.Unfed() >= std::ssize(sequence.pages) * kPageTokens && group->Decodes(sequence)) {
        if (!free_pages_.empty()) {
          Allocate(sequence.pages, 1);
        } else if (cached_ > running_) {
          EvictYoungestIdle();
        } else {
          PreemptYoungest();
        }
      }
    }
  }
}

void Scheduler::PreemptYoungest() {
  Group& group = **std::find_if(groups_.rbegin(), groups_.rend(), [](const auto& group) { return group->running > 0; });
  Sequence& sequence = *std::find_if(group.sequences.rbegin(), group.sequences.rend(),
                                     [](const Sequence& sequence) { return sequence.state == State::kRunning; });
  Release(group, sequence);
  Move(group, sequence, State::kWaiting);
  ++preemptions_;
  preempted_ = true;
}

void Scheduler::EvictYoungestIdle() {
  Group& group = **std::find_if(groups_.rbegin(), groups_.rend(),
                                [](const auto& group) { return group->cached > group->running; });
  Release(group, *std::find_if(group.sequences.rbegin(), group.sequences.rend(), [](const Sequence& sequence) {
            return sequence.state != State::kRunning && !sequence.pages.empty();
          }));
  ++preemptions_;
}

int64_t Scheduler::UnfedTokens() const {
  int64_t tokens = 0;
  for (const std::shared_ptr<Group>& group : groups_) {
    if (group->running == 0 || !group->request.converses) continue;
    for (const Sequence& sequence : group->sequences) tokens += group->Decodes(sequence) ? sequence.Unfed() : 0;
  }
  return tokens;
}

void Scheduler::AdmitWaitingSequences(Prefill& prefill) {
  const int64_t rows = max_rows_ - UnfedTokens();
  auto next = groups_.begin();
  for (const bool urgent : {true, false}) {
    for (; next != groups_.end() && (*next)->request.urgent == urgent; ++next) {
      if (!Admit(**next, rows, prefill)) return;
    }
    for (Groups& queue = QueueOf(urgent); !queue.empty();) {
      Group& group = *queue.front();
      groups_.splice(next, queue, queue.begin());
      if (!Admit(group, rows, prefill)) return;
    }
  }
}

// Returns false if one of its sequences has to wait on.
bool Scheduler::Admit(Group& group, int64_t rows, Prefill& prefill) {
  bool in_prefill = false;
  for (Sequence& sequence : group.sequences) {
    if (sequence.state != State::kWaiting) continue;
    if (running_ >= rows) return false;
    const int64_t own_pages = CeilDiv(sequence.Known() + 1, kPageTokens);
    const auto prompt_pages = [&] { return group.cached > 0 ? 0 : CeilDiv(group.SharedTokens(), kPageTokens); };
    // Leave each running sequence a page to grow into, or admission would only cause the next preemption. An idle
    // conversation stands for one, and is evicted only if it comes to that.
    const auto reserve = [&] { return std::max<int64_t>(running_ - (cached_ - running_), 0); };
    while (prompt_pages() + own_pages + reserve() > free_pages()) {
      // While most of the cache is at work, environments answer soon, and the evicted would be back at once.
      if (cached_ - running_ <= running_) return false;
      EvictYoungestIdle();
    }

    const bool prompt_cached = group.cached > 0;
    Allocate(group.prompt_pages, prompt_pages());
    Allocate(sequence.pages, own_pages);
    ++group.cached;
    ++cached_;
    sequence.fed = sequence.Known();
    Move(group, sequence, State::kRunning);

    if (prompt_cached && sequence.fed == 0) continue;
    if (!std::exchange(in_prefill, true)) {
      prefill.batch.AddPrompt(group.request.prompt, group.request.images);
      prefill.prompt_pages.push_back(prompt_cached ? std::vector<int32_t>{} : group.prompt_pages);
    }
    Tokens known = sequence.history;
    known.insert(known.end(), sequence.response.tokens.begin(), sequence.response.tokens.end());
    prefill.batch.samples.push_back({static_cast<int32_t>(prefill.batch.prompts.size()) - 1, std::move(known)});
    prefill.sample_pages.push_back(sequence.pages);
  }
  return true;
}

// All rows of a step write to the cache before any reads it, so several may be successive tokens of one sequence.
void Scheduler::AddRows(const std::shared_ptr<Group>& group, DecodeStep& step, std::vector<RowOwner>& owners,
                        int64_t& spare_rows) {
  DecodeContext& context = step.context;
  const auto add_pages = [&](const std::vector<int32_t>& pages) {
    const auto first = static_cast<int32_t>(context.pages.size());
    context.pages.insert(context.pages.end(), pages.begin(), pages.end());
    return first;
  };
  const GroupRequest& request = group->request;
  const auto first_row = static_cast<int32_t>(step.rows.size());
  for (int index = 0; index < request.responses; ++index) {
    Sequence& sequence = group->sequences[index];
    if (!group->Decodes(sequence)) continue;
    const int32_t first_page = add_pages(sequence.pages);
    const uint64_t key = SubKey(request.key, request.first_response + index);
    const int64_t extra_rows = std::min<int64_t>(sequence.Unfed(), spare_rows);
    spare_rows -= extra_rows;
    for (int64_t row = 0; row <= extra_rows; ++row) {
      const bool draws = sequence.Unfed() == 0;
      step.rows.push_back({.previous_row = sequence.last_row,
                           .token = group->InputOf(sequence),
                           .position = group->SharedTokens() + sequence.fed,
                           .slot = SlotOf(sequence.pages.data(), sequence.fed),
                           .sampling = draws ? request.sampling : Sampling{.temperature = 0},
                           .uniform = UniformFromKey(SubKey(key, sequence.fed))});
      sequence.last_row = draws ? static_cast<int32_t>(step.rows.size()) - 1 : DecodeRow::kNoRow;
      context.own.push_back({first_page, ++sequence.fed});
      owners.push_back({group, index, draws ? sequence.turn : kNoTurn});
    }
  }
  const int32_t rows = static_cast<int32_t>(step.rows.size()) - first_row;
  if (rows > 0) context.groups.push_back({{add_pages(group->prompt_pages), group->SharedTokens()}, first_row, rows});
}

std::vector<GeneratedGroup> Scheduler::Record(const TokenId* tokens, const float* log_probs) {
  const std::vector<RowOwner> owners = std::move(unrecorded_.front());
  unrecorded_.pop_front();

  std::vector<GeneratedGroup> finished;
  for (size_t row = 0; row < owners.size(); ++row) {
    const RowOwner& owner = owners[row];
    Sequence& sequence = owner.group->sequences[owner.index];
    if (owner.turn != sequence.turn) continue;
    Response& response = sequence.response;
    response.tokens.push_back(tokens[row]);
    response.log_probs.push_back(log_probs[row]);
    const GroupRequest& request = owner.group->RequestOf(sequence);
    const std::optional<StopReason> stop = stop_rule_(request, owner.index, response.tokens);
    if (!stop && std::ssize(response.tokens) < request.max_new_tokens) continue;
    response.stop_reason = stop.value_or(StopReason::kLength);
    EndTurn(owner, finished);
  }
  return finished;
}

void Scheduler::EndTurn(const RowOwner& owner, std::vector<GeneratedGroup>& finished) {
  Group& group = *owner.group;
  Sequence& sequence = group.sequences[owner.index];
  ++sequence.turn;
  if (!group.request.converses) {
    Finish(owner.group, sequence);
    if (group.finished < group.request.responses) return;
    GeneratedGroup& result = finished.emplace_back(GeneratedGroup{group.request.id, {}});
    for (Sequence& member : group.sequences) result.responses.push_back(std::move(member.response));
    return;
  }
  Move(group, sequence, State::kListening);
  sequence.fed = sequence.Known();  // The last token is fed again, even if the step past it has done so.
  sequence.history.insert(sequence.history.end(), sequence.response.tokens.begin(), sequence.response.tokens.end());
  const int32_t number = group.request.first_response + owner.index;
  listening_.emplace(std::pair(group.request.id, number), owner.group);
  finished.push_back({group.request.id, {}, number});
  finished.back().responses.push_back(
      std::exchange(sequence.response, {.weight_version = sequence.response.weight_version}));
}

void Scheduler::Finish(const std::shared_ptr<Group>& group, Sequence& sequence) {
  Release(*group, sequence);
  Move(*group, sequence, State::kFinished);
  if (++group->finished == group->request.responses) groups_.erase(std::ranges::find(groups_, group));
}

void Scheduler::Move(Group& group, Sequence& sequence, State state) {
  const auto count = [&](int32_t change) {
    if (sequence.state == State::kWaiting) waiting_ += change;
    if (sequence.state != State::kRunning) return;
    running_ += change;
    group.running += change;
  };
  count(-1);
  sequence.state = state;
  sequence.last_row = DecodeRow::kNoRow;
  count(1);
}

void Scheduler::Allocate(std::vector<int32_t>& pages, int64_t count) {
  pages.insert(pages.end(), free_pages_.rbegin(), free_pages_.rbegin() + count);
  free_pages_.resize(free_pages_.size() - count);
}

// A step in flight may still use these pages, but their next owner's work is queued behind it.
void Scheduler::Release(Group& group, Sequence& sequence) {
  if (sequence.pages.empty()) return;
  const auto give_back = [&](std::vector<int32_t>& pages) {
    free_pages_.insert(free_pages_.end(), pages.rbegin(), pages.rend());
    pages.clear();
  };
  give_back(sequence.pages);
  --cached_;
  if (--group.cached == 0) give_back(group.prompt_pages);
}

}  // namespace reins
