#pragma once

// The readers of a recipe's sections, in the order in which they run: each may use what those before it have read. A
// field's value beforehand, from DefaultJob, is its key's default.

#include <string>
#include <vector>

#include "spec/config/job_config.h"
#include "spec/config/key_check.h"
#include "spec/config/key_table.h"
#include "spec/config/setting.h"

namespace reins::config {

// algorithms.cpp. A recipe that names none is held against GRPO's keys first, in case it has misspelt one.
Algorithm ChooseAlgorithm(const Setting& root);
void RequireAlgorithm(const Setting& root, Algorithm chosen);
JobConfig DefaultJob(Algorithm algorithm);

// job_config.cpp
KeyScope ScopeOf(const Setting& root, const JobConfig& job);

// Sections that belong to a model, a training or generation backend, or a tracker that the job does not use.
std::vector<KeyPath> IdleSections(const Setting& root, const JobConfig& job);

// A complaint for each data set that NeMo RL knows by name and Reins could not use even if it had the files.
std::vector<std::string> UnavailableData(const Setting& data, const JobConfig& job);

// cluster_section.cpp
void ReadCluster(const Setting& root, JobConfig& job);

// loop_section.cpp
void ReadLoop(const Setting& root, JobConfig& job);
void ReadRolloutSizes(const Setting& root, JobConfig& job);

// policy_section.cpp. An evaluation has the second in place of the first.
void ReadPolicy(const Setting& policy, JobConfig& job);
void ReadEvaluatedModel(const Setting& root, JobConfig& job);

// data_section.cpp
void ReadData(const Setting& root, JobConfig& job);

// env_section.cpp
void ReadEnvironments(const Setting& env, JobConfig& job);

// loss_section.cpp: the algorithm's loss, with its rewards, advantages and other models.
void ReadObjective(const Setting& root, JobConfig& job);

// loop_section.cpp. `own` is the algorithm's section.
void ReadValidation(const Setting& own, JobConfig& job);
void ReadEvaluation(const Setting& root, JobConfig& job);

// checkpointing_section.cpp
void ReadCheckpointing(const Setting& checkpointing, JobConfig& job);

// logger_section.cpp
LoggerConfig ReadLogger(const Setting& logger);

// cluster_section.cpp
void ReadParallelSizes(const Setting& root, JobConfig& job);

// Parts of the above.
const GenerationBackend& ChosenBackend(const Setting& generation);
void ReadAsync(const Setting& own, JobConfig& job);
bool UsesMegatron(const Setting& model);
void ReadOptimizer(const Setting& model, TrainedModelConfig& config);
std::optional<LoraSettings> ReadLora(const Setting& model);
TrainedModelConfig ReadValueModel(const Setting& value, const JobConfig& job);
ModelConfig ReadFrozenModel(const Setting& model);  // One that reads text for itself, as a reward model does.
void RequirePolicysPrecision(const Setting& setting, const PolicyConfig& policy);
TeacherConfig ReadTeacher(const Setting& teacher, const PolicyConfig& student);
void ReadRewards(const Setting& own, JobConfig& job);
void ReadAdvantages(const Setting& own, JobConfig& job);

}  // namespace reins::config
