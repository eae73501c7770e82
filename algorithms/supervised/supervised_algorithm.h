#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "algorithms/algorithm.h"
#include "algorithms/supervised/example_batch.h"
#include "algorithms/supervised/example_data.h"

namespace reins {

// How an algorithm's loss is reported.
struct Objective {
  std::string validation_loss = "loss";  // The name of the loss in a validation.
  std::vector<std::string> other_means;  // What else the loss reports, and a validation keeps.
  // The count that those are means over. It weights the parts of a validation set.
  std::string mean_over = "num_valid_samples";
};

// An algorithm that learns from given answers: a step is one optimizer step on a batch of examples, and a validation
// is the same loss on each held-out set. It supplies the batch that its loss takes.
class SupervisedAlgorithm : public TrainingAlgorithm {
 public:
  SupervisedAlgorithm(const PreparedJob& job, const Groups& groups, Objective objective);

  std::optional<Report> Step(int64_t step, DataCursor& data, Timings& timings) final;
  std::vector<Report> Validate(int64_t step, Timings& timings) final;

 protected:
  virtual Batch MakeBatch(std::span<const Example> examples, Timings& timings) const = 0;

  const Groups& groups() const { return groups_; }

 private:
  Report ValidateOn(const ExampleSource& source, Timings& timings) const;
  std::string OverlongNotice(std::span<const Example> examples) const;

  const PreparedJob& job_;
  const ExampleData& data_;
  Groups groups_;
  Objective objective_;
};

LoopSettings SupervisedLoopSettings(const JobConfig& config, const Objective& objective);

// `Kind` has the constructors of SupervisedAlgorithm, and a static DescribeObjective().
template <class Kind>
AlgorithmEntry SupervisedEntry() {
  return {[](const JobConfig& config) { return SupervisedLoopSettings(config, Kind::DescribeObjective()); },
          OpenExampleData,
          [](const PreparedJob& job, const Groups& groups) -> std::unique_ptr<TrainingAlgorithm> {
            return std::make_unique<Kind>(job, groups, Kind::DescribeObjective());
          }};
}

}  // namespace reins
