#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "algorithms/data_cursor.h"
#include "algorithms/groups.h"
#include "algorithms/job.h"
#include "algorithms/rollouts/lead.h"
#include "algorithms/rollouts/prompt_data.h"
#include "algorithms/timings.h"
#include "data/prompt_source.h"
#include "environments/environment.h"
#include "spec/batch.h"

namespace reins {

// What is known of a sample besides its columns.
struct Reply {
  std::string text;                       // Without special tokens.
  std::optional<StopReason> stop_reason;  // Null if the prompt was too long to get a response.
  Feedback feedback;
  int64_t age = 0;  // As Lead counts it.

  bool Truncated() const { return stop_reason == StopReason::kLength; }
};

// Graded samples: a group for each row, in the order asked for, however they arrived. Rows with the same text are
// still separate groups.
struct Rollout {
  std::vector<Prompt> prompts;
  int64_t group_size = 0;
  // Has rewards and their parts, both masks and generation log-probs. The samples of an over-long
  // prompt are masked and empty, with reward 0, and only the start of that prompt is here.
  Batch batch;
  std::vector<Reply> replies;  // One a sample. Their rewards stay as the environment gave them.

  // Copies those groups of another rollout to the end of this one.
  void Append(const Rollout& other, std::span<const size_t> groups);
};

// Generates responses, and grades each group as it arrives, while the others are still being written. It gives the
// generators the policy's weights when they need them, and checks that each response came from the right ones.
class RolloutSource {
 public:
  RolloutSource(const PreparedJob& job, GenerationGroup& generation);
  ~RolloutSource();
  RolloutSource(const RolloutSource&) = delete;
  RolloutSource& operator=(const RolloutSource&) = delete;

  // The cursor's next batch, or nothing if it has none. A step that draws again passes how many groups it has drawn so
  // far, which keys the new ones apart.
  //
  // With a lead, it first asks for the batches that later steps will take, without moving the cursor past this one. So
  // steps must then come in order, and draw once each.
  std::optional<Rollout> ForTraining(int64_t step, DataCursor& data, Timings& timings, size_t first_group = 0);

  // The first rows of the validation set, under the weights that this step left, all submitted at once and ahead of the
  // lead. Their draws are keyed apart, so validating never changes a synchronous run's training.
  Rollout ForValidation(int64_t step, Timings& timings);

  // Tells the user of the first prompt that was too long. Empty if none was.
  std::string OverlongNotice(const Rollout& rollout) const;

 private:
  struct Plan;
  struct Group;
  struct Order;

  void UpdateWeights(int64_t step, Timings& timings);
  void OrderAhead(int64_t step, const DataCursor& data, Timings& timings);
  Plan TrainingPlan(int64_t step, size_t first_group = 0) const;
  Order& AddOrder(const Plan& plan, std::span<const int64_t> rows, int64_t now, Timings& timings);
  void Generate(const Order& wanted, Timings& timings);
  Group& Receive();
  void Grade(Group& group) const;
  Rollout Assemble(Order& order, int64_t now, Timings& timings);

  const PreparedJob& job_;
  const PromptData& data_;
  GenerationGroup& generation_;
  Lead lead_;
  std::optional<int64_t> changes_sent_;  // Those of the policy that the generators have.
  std::list<Order> orders_;              // By step. During a validation, that comes last.
  std::vector<GroupRequest> unsent_;
  uint64_t next_id_ = 0;
  std::optional<DataCursor> ahead_;  // Past the rows of `orders_`.
};

}  // namespace reins
