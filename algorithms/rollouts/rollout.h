#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "algorithms/groups.h"
#include "algorithms/job.h"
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

  bool Truncated() const { return stop_reason == StopReason::kLength; }
};

// Graded samples: a group for each row, in the order asked for, however they arrived. Rows with the same text are
// still separate groups.
struct Rollout {
  std::vector<Prompt> prompts;
  int64_t group_size = 0;
  // Has rewards and their parts, both masks, generation log-probs and weight versions. The samples of an over-long
  // prompt are masked and empty, with reward 0, and only the start of that prompt is here.
  Batch batch;
  std::vector<Reply> replies;  // One a sample. Their rewards stay as the environment gave them.

  // Copies those groups of another rollout to the end of this one.
  void Append(const Rollout& other, std::span<const size_t> groups);
};

// Generates responses and grades each group as it arrives, while the others are still being written.
class RolloutSource {
 public:
  RolloutSource(const PreparedJob& job, GenerationGroup& generation);

  // A step that draws again passes how many groups it has drawn so far, which keys the new ones apart.
  Rollout ForTraining(int64_t step, std::span<const int64_t> rows, Timings& timings, size_t first_group = 0);

  // The first rows of the validation set, all submitted at once. Their draws are keyed apart, so validating never
  // changes training.
  Rollout ForValidation(int64_t step, Timings& timings);

  // The generators get the new weights before the next request.
  void PolicyChanged() { generators_current_ = false; }

  // Tells the user of the first prompt that was too long. Empty if none was.
  std::string OverlongNotice(const Rollout& rollout) const;

 private:
  struct Order;
  struct Group;

  Rollout Run(const Order& order, Timings& timings);
  void Generate(const Order& order, std::span<Group> groups, Timings& timings);
  void Grade(Group& group, int64_t first_sample) const;

  const PreparedJob& job_;
  const PromptData& data_;
  GenerationGroup& generation_;
  uint64_t next_id_ = 0;
  bool generators_current_ = false;
};

}  // namespace reins
