#include "engine/generation/scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/random.h"

namespace reins {

struct Scheduler::Sequence {
  enum class State : uint8_t { kWaiting, kRunning, kFinished };

  State state = State::kWaiting;
  Response response;
  std::vector<int32_t> pages;
  // Inputs planned so far, which is also the number of draws planned. The first is the prompt's last token.
  int32_t fed = 0;
  int32_t last_row = DecodeRow::kNoRow;
};

struct Scheduler::Group {
  GroupRequest request;
  std::vector<Sequence> sequences;
  std::vector<int32_t> prompt_pages;  // Held while any sequence runs.
  int32_t running = 0;
  int32_t finished = 0;

  int32_t SharedTokens() const { return static_cast<int32_t>(request.prompt.size()) - 1; }
  bool Decodes(const Sequence& sequence) const {
    return sequence.state == Sequence::State::kRunning && sequence.fed < request.max_new_tokens;
  }
};

Scheduler::Scheduler(int64_t max_rows, int64_t pages, StopRule stop_rule)
    : max_rows_(max_rows), stop_rule_(std::move(stop_rule)), free_pages_(pages) {
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

Scheduler::~Scheduler() = default;

void Scheduler::Submit(GroupRequest request, int32_t weight_version) {
  auto group = std::make_shared<Group>();
  group->sequences.resize(request.responses, {.response = {.weight_version = weight_version}});
  waiting_ += request.responses;
  const auto place = request.urgent
                         ? std::ranges::find_if(groups_, [](const auto& other) { return !other->request.urgent; })
                         : groups_.end();
  group->request = std::move(request);
  groups_.insert(place, std::move(group));
}

DecodeStep Scheduler::Plan() {
  DecodeStep step;
  // A preempted sequence still has a draw on its way, so it must not return before the next Record.
  if (GrowRunningSequences() && waiting_ > 0) AdmitWaitingSequences(step.prefill);

  std::vector<RowOwner> owners;
  for (const std::shared_ptr<Group>& group : groups_) {
    if (group->running > 0) AddRows(group, step, owners);
  }
  REINS_CHECK(!owners.empty() || !unrecorded_.empty() || groups_.empty());
  if (!owners.empty()) unrecorded_.push_back(std::move(owners));
  return step;
}

// Returns false if that took a preemption.
bool Scheduler::GrowRunningSequences() {
  const int64_t before = preemptions_;
  while (forget_ && running_ > 0) PreemptYoungest();
  forget_ = false;
  for (const std::shared_ptr<Group>& group : groups_) {
    if (group->running == 0) continue;
    for (Sequence& sequence : group->sequences) {
      if (sequence.fed < std::ssize(sequence.pages) * kPageTokens) continue;
      while (group->Decodes(sequence) && free_pages_.empty()) PreemptYoungest();
      if (group->Decodes(sequence)) Allocate(sequence.pages, 1);
    }
  }
  return preemptions_ == before;
}

void Scheduler::PreemptYoungest() {
  Group& group = **std::find_if(groups_.rbegin(), groups_.rend(), [](const auto& group) { return group->running > 0; });
  Sequence& sequence = *std::find_if(group.sequences.rbegin(), group.sequences.rend(), [](const Sequence& sequence) {
    return sequence.state == Sequence::State::kRunning;
  });
  Release(group, sequence);
  sequence.state = Sequence::State::kWaiting;
  ++waiting_;
  ++preemptions_;
}

void Scheduler::AdmitWaitingSequences(Prefill& prefill) {
  for (const std::shared_ptr<Group>& group : groups_) {
    bool in_prefill = false;
    for (Sequence& sequence : group->sequences) {
      if (sequence.state != Sequence::State::kWaiting) continue;
      const Tokens& drawn = sequence.response.tokens;
      const bool prompt_cached = group->running > 0;
      const int64_t prompt_pages = prompt_cached ? 0 : CeilDiv(group->SharedTokens(), kPageTokens);
      const int64_t own_pages = CeilDiv(std::ssize(drawn) + 1, kPageTokens);
      // Leave each running sequence a page to grow into, or admission would only cause the next preemption.
      if (running_ == max_rows_ || prompt_pages + own_pages + running_ > free_pages()) return;

      Allocate(group->prompt_pages, prompt_pages);
      Allocate(sequence.pages, own_pages);
      sequence.state = Sequence::State::kRunning;
      sequence.fed = static_cast<int32_t>(drawn.size());
      sequence.last_row = DecodeRow::kNoRow;
      ++group->running;
      ++running_;
      --waiting_;

      if (prompt_cached && drawn.empty()) continue;
      if (!std::exchange(in_prefill, true)) {
        prefill.batch.prompts.push_back(group->request.prompt);
        prefill.prompt_pages.push_back(prompt_cached ? std::vector<int32_t>{} : group->prompt_pages);
      }
      prefill.batch.samples.push_back({static_cast<int32_t>(prefill.batch.prompts.size()) - 1, drawn});
      prefill.sample_pages.push_back(sequence.pages);
    }
  }
}

void Scheduler::AddRows(const std::shared_ptr<Group>& group, DecodeStep& step, std::vector<RowOwner>& owners) {
  DecodeContext& context = step.context;
  const auto add_run = [&](const std::vector<int32_t>& pages, int32_t tokens) {
    const PagedRun run{static_cast<int32_t>(context.pages.size()), tokens};
    context.pages.insert(context.pages.end(), pages.begin(), pages.end());
    return run;
  };
  const GroupRequest& request = group->request;
  const auto first_row = static_cast<int32_t>(step.rows.size());
  for (int index = 0; index < request.responses; ++index) {
    Sequence& sequence = group->sequences[index];
    if (!group->Decodes(sequence)) continue;
    const Tokens& drawn = sequence.response.tokens;
    step.rows.push_back({.previous_row = sequence.last_row,
                         .token = drawn.empty() ? request.prompt.back() : drawn.back(),
                         .position = group->SharedTokens() + sequence.fed,
                         .slot = SlotOf(sequence.pages.data(), sequence.fed),
                         .sampling = request.sampling,
                         .uniform = UniformFromKey(SubKey(SubKey(request.key, index), sequence.fed))});
    sequence.last_row = static_cast<int32_t>(step.rows.size()) - 1;
    context.own.push_back(add_run(sequence.pages, ++sequence.fed));
    owners.push_back({group, index});
  }
  const int32_t rows = static_cast<int32_t>(step.rows.size()) - first_row;
  if (rows > 0) context.groups.push_back({add_run(group->prompt_pages, group->SharedTokens()), first_row, rows});
}

std::vector<GeneratedGroup> Scheduler::Record(const TokenId* tokens, const float* log_probs) {
  const std::vector<RowOwner> owners = std::move(unrecorded_.front());
  unrecorded_.pop_front();

  std::vector<GeneratedGroup> finished;
  for (size_t row = 0; row < owners.size(); ++row) {
    Group& group = *owners[row].group;
    Sequence& sequence = group.sequences[owners[row].index];
    if (sequence.state == Sequence::State::kFinished) continue;
    Response& response = sequence.response;
    response.tokens.push_back(tokens[row]);
    response.log_probs.push_back(log_probs[row]);
    const std::optional<StopReason> stop = stop_rule_(group.request, owners[row].index, response.tokens);
    if (!stop && std::ssize(response.tokens) < group.request.max_new_tokens) continue;

    response.stop_reason = stop.value_or(StopReason::kLength);
    if (sequence.state == Sequence::State::kRunning) {
      Release(group, sequence);
    } else {
      --waiting_;
    }
    sequence.state = Sequence::State::kFinished;
    if (++group.finished < group.request.responses) continue;

    GeneratedGroup& result = finished.emplace_back(GeneratedGroup{group.request.id, {}});
    for (Sequence& member : group.sequences) result.responses.push_back(std::move(member.response));
    groups_.erase(std::find(groups_.begin(), groups_.end(), owners[row].group));
  }
  return finished;
}

void Scheduler::Allocate(std::vector<int32_t>& pages, int64_t count) {
  pages.insert(pages.end(), free_pages_.rbegin(), free_pages_.rbegin() + count);
  free_pages_.resize(free_pages_.size() - count);
}

// A step in flight may still use these pages, but their next owner's work is queued behind it.
void Scheduler::Release(Group& group, Sequence& sequence) {
  const auto give_back = [&](std::vector<int32_t>& pages) {
    free_pages_.insert(free_pages_.end(), pages.rbegin(), pages.rend());
    pages.clear();
  };
  give_back(sequence.pages);
  --running_;
  if (--group.running == 0) give_back(group.prompt_pages);
}

}  // namespace reins
