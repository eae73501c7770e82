#pragma once

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "algorithms/job.h"
#include "base/files.h"
#include "tests/algorithms/fake_groups.h"

namespace reins::testing {

using Overrides = std::vector<std::string>;

// Runs GRPO on fakes: five rows, two a step. A step takes 3.5 s and a validation 2 s.
class LoopTest : public ::testing::Test {
 protected:
  LoopTest() { WriteRows({"1", "2", "3", "4", "5"}); }

  // Each question is its own answer, and makes a prompt of 19 tokens more than its length.
  void WriteRows(const std::vector<std::string>& questions) const {
    std::string rows;
    for (const std::string& question : questions) rows += Json{{"input", question}, {"output", question}}.dump() + "\n";
    folder_.Write("rows.jsonl", rows);
  }

  Overrides Validating(Overrides overrides) const {
    overrides.push_back("data.validation={dataset_name:ResponseDataset,data_path:" + folder_.PathOf("rows.jsonl") +
                        "}");
    return overrides;
  }

  JobResult RunConfig(const JobConfig& config) {
    const ProgressSink progress = [&](const std::string& line) { progress_.push_back(line); };
    const auto load_groups = [&] {
      ++loads_;
      fake_.Restart();
      fake_.clock.Advance(load_time_);
      Groups groups = fake_.groups();
      if (config.value) groups.value = &critic_;
      return groups;
    };
    PreparedJob job = PrepareJob(config, progress);
    job.model.fingerprint = weights_fingerprint_;
    std::optional<Seconds> save_by;
    if (const auto limit = config.checkpointing.must_save_by_seconds) {
      save_by = fake_.clock.Now() + std::chrono::seconds(*limit);
    }
    return RunJob(job, {fake_.clock, save_by, stop_, progress, load_groups, attempt_,
                        [&](const Standing& standing) {
                          standing_ = standing;
                          observe_();
                        },
                        &abort_});
  }

  // Goes on from whatever the launches before it saved.
  JobResult Relaunch(Overrides overrides = {}) {
    overrides.insert(overrides.begin(), "checkpointing.checkpoint_dir=" + Checkpoints().string());
    return RunConfig(folder_.Job(overrides));
  }

  JobResult Train(const Overrides& overrides = {}) {
    std::filesystem::remove_all(Checkpoints());
    return Relaunch(overrides);
  }

  std::filesystem::path Checkpoints() const { return folder_.path() / "checkpoints"; }
  std::filesystem::path Log(const std::string& name) const { return folder_.path() / "logs" / launch_ / name; }
  std::string Status() const { return ReadJson(Log("status.json"))["status"]; }

  std::vector<Json> Lines(const std::string& name) const {
    std::ifstream file(Log(name));
    EXPECT_TRUE(file.is_open()) << name;
    std::vector<Json> lines;
    for (std::string line; std::getline(file, line);) lines.push_back(Json::parse(line));
    return lines;
  }

  // By step, of the steps that have it.
  std::map<int, double> Series(const std::string& metric) const {
    std::map<int, double> series;
    for (const Json& line : Lines("metrics.jsonl")) {
      if (line.contains(metric)) series[line["step"]] = line[metric];
    }
    return series;
  }

  void ExpectMetrics(int step, const Metrics& expected) const {
    for (const auto& [name, value] : expected) {
      ASSERT_TRUE(Series(name).contains(step)) << name;
      EXPECT_NEAR(Series(name).at(step), value, 1e-6) << name;
    }
  }

  std::vector<int> ValidatedSteps() const {
    std::vector<int> steps;
    for (const auto& [step, accuracy] : Series("validation/accuracy")) steps.push_back(step);
    return steps;
  }

  ByteModelFolder folder_;
  FakeGroups fake_;
  FakeGroups critic_;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> abort_ = false;
  std::function<void()> observe_ = [] {};  // Called when `standing_` has changed.
  std::vector<std::string> progress_;
  std::string launch_ = "exp_001";  // The one whose logs are read.
  std::string weights_fingerprint_;
  AttemptId attempt_;
  Standing standing_;
  Seconds load_time_{0};
  int loads_ = 0;
};

}  // namespace reins::testing
