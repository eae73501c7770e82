// Evaluation: answer each question n times, and score the model by pass@k or cons@k. To the loop it is a job of no
// steps that validates once.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "algorithms/logs/eval_files.h"
#include "algorithms/rollouts/eval_scores.h"
#include "algorithms/rollouts/rollout_algorithm.h"
#include "algorithms/rollouts/rollout_metrics.h"
#include "algorithms/summary.h"
#include "environments/math/judges.h"

namespace reins {
namespace {

// A reward with parts also pays for format, so there only its correctness counts.
bool IsCorrect(const Feedback& feedback) {
  const auto part = feedback.reward_parts.find(kCorrectnessPart);
  return (part == feedback.reward_parts.end() ? feedback.reward : part->second) == 1;
}

double MeanScore(const Rollout& rollout, const EvalConfig& config) {
  Summary scores;
  std::vector<GradedAnswer> attempts;
  for (const Reply& reply : rollout.replies) {
    attempts.push_back({reply.feedback.extracted_answer, IsCorrect(reply.feedback)});
    if (std::ssize(attempts) < rollout.group_size) continue;
    scores.Add((config.metric == EvalMetric::kPassAtK ? PassAtK : ConsAtK)(attempts, config.k_value));
    attempts.clear();
  }
  return scores.Mean();
}

class Evaluation final : public TrainingAlgorithm {
 public:
  Evaluation(const PreparedJob& job, const Groups& groups) : config_(job.config), rollouts_(job, groups) {
    if (config_.eval.save_path) PrepareEvalFolder(*config_.eval.save_path);
  }

  std::optional<Report> Step(int64_t /*step*/, DataCursor& /*data*/, Timings& /*timings*/) override { return {}; }

  std::vector<Report> Validate(int64_t step, Timings& timings) override {
    const EvalConfig& eval = config_.eval;
    const auto rollout = std::make_shared<Rollout>(rollouts_.ForValidation(step, timings));
    const double score = MeanScore(*rollout, eval);
    if (eval.save_path) SaveEvaluation(config_, *rollout, score, *eval.save_path);

    const std::string name = absl::StrCat(eval.metric == EvalMetric::kPassAtK ? "pass@" : "cons@", eval.k_value);
    Metrics metrics = ValidationMetrics(*rollout, config_);
    metrics.insert({{"score", score}, {name, score}});
    const std::string summary =
        absl::StrFormat("%s score=%.4f  length %.0f  %d prompts  %d samples", name, score, metrics.at("avg_length"),
                        rollout->prompts.size(), rollout->replies.size());
    return {{metrics, rollout, summary, rollouts_.OverlongNotice(*rollout)}};
  }

 private:
  const JobConfig& config_;
  RolloutSource rollouts_;
};

}  // namespace

AlgorithmEntry EvalEntry() { return RolloutEntry<Evaluation>(); }

}  // namespace reins
