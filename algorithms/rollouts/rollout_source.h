#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>

#include "algorithms/data_cursor.h"
#include "algorithms/groups.h"
#include "algorithms/job.h"
#include "algorithms/rollouts/exchange.h"
#include "algorithms/rollouts/lead.h"
#include "algorithms/rollouts/rollout.h"
#include "algorithms/timings.h"

namespace reins {

// Gives each step and validation its graded samples. It gives the generators the policy's weights when they need them,
// and checks that each response came from the right ones.
class RolloutSource {
 public:
  RolloutSource(const PreparedJob& job, const Groups& groups);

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
  // One batch of rows.
  struct Order {
    int64_t step = 0;
    int64_t asked = 0;  // The step whose starting weights the generators had then.
    int64_t group_size = 0;
    Exchange::Ticket ticket = 0;
  };

  void UpdateWeights(int64_t step, Timings& timings);
  void OrderAhead(int64_t step, const DataCursor& data, Timings& timings);
  Exchange::Draw TrainingDraw(int64_t step, size_t first_group = 0) const;
  Order Open(int64_t step, const Exchange::Draw& draw, std::span<const int64_t> rows, int64_t now, Timings& timings);
  Rollout Collect(const Order& order, int64_t now, Timings& timings);

  const PreparedJob& job_;
  const PromptData& data_;
  GenerationGroup& generation_;
  Exchange exchange_;
  Lead lead_;
  std::optional<int64_t> changes_sent_;  // Those of the policy that the generators have.
  std::deque<Order> orders_;             // For training, by step.
  std::optional<DataCursor> ahead_;      // Past the rows of `orders_`.
};

}  // namespace reins
