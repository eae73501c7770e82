// Shows what spec/ computes, for tests to compare with other libraries and with the manual. Each line of standard
// input is a JSON array [QUESTION, FILE, OVERRIDE...], and gets a line of JSON back: {"answer": ...} or {"error": ...}.

#include <iostream>
#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"
#include "base/files.h"
#include "spec/config/data_source.h"
#include "spec/config/env_config.h"
#include "spec/config/job_config.h"
#include "spec/config/key_table.h"
#include "spec/config/recipe.h"
#include "spec/step_time.h"

namespace reins {
namespace {

Json Shape(const ModelShape& shape) {
  Json rope = {{"rope_theta", shape.rope_theta}, {"rope_type", shape.rope_scaling ? "llama3" : "default"}};
  if (shape.rope_scaling) {
    rope["factor"] = shape.rope_scaling->factor;
    rope["low_freq_factor"] = shape.rope_scaling->low_freq_factor;
    rope["high_freq_factor"] = shape.rope_scaling->high_freq_factor;
    rope["original_max_position_embeddings"] = shape.rope_scaling->original_max_positions;
  }
  return {{"vocab_size", shape.vocab},
          {"hidden_size", shape.width},
          {"intermediate_size", shape.mlp_width},
          {"num_hidden_layers", shape.layers},
          {"num_attention_heads", shape.heads},
          {"num_key_value_heads", shape.kv_heads},
          {"head_dim", shape.head_dim},
          {"max_position_embeddings", shape.max_positions},
          {"tie_word_embeddings", shape.tied_embeddings},
          {"rms_norm_eps", shape.norm_epsilon},
          {"rope_parameters", rope}};
}

Json Yarn(const ModelShape& shape) {
  const YarnRopeScaling yarn = shape.yarn.value_or(YarnRopeScaling());
  return {{"rope_type", "yarn"},         {"rope_theta", shape.rope_theta},
          {"factor", yarn.factor},       {"original_max_position_embeddings", yarn.original_max_positions},
          {"beta_fast", yarn.beta_fast}, {"beta_slow", yarn.beta_slow},
          {"truncate", yarn.truncate},   {"attention_factor", yarn.attention_factor}};
}

Json LearningRates(const JobConfig& job) {
  Json rates = Json::array();
  for (int64_t tick = 0; tick < job.loop.max_num_steps; ++tick) {
    rates.push_back(RatesAt(job.policy.schedule, tick, job.loop.max_num_steps).learning_rate);
  }
  return rates;
}

Json Benchmark(const BenchConfig& bench) {
  const ModelShape shape = ParseModelShape(Json::parse(bench.model_config), "bench.model");
  const StepSeconds floor = StepFloorOnH100(shape, bench.workload, /*with_reference=*/true);
  return {{"shape", Shape(shape)},
          {"lengths", ResponseLengths(bench.workload)},
          {"floor", {{"generation", floor.generation}, {"reference", floor.reference}, {"training", floor.training}}}};
}

// The keys that this algorithm's readers may take, and those that it holds to a choice of values.
Json Keys(const JobConfig& job) {
  Json keys = {{"obeyed", Json::array()}, {"chosen", Json::array()}};
  for (const config::KeyRule& rule : config::KeyRules(job, {"mine"})) {
    if (rule.key_class == config::KeyClass::kObeyed) keys["obeyed"].push_back(rule.key);
    if (std::string_view(rule.allowed).find(',') != std::string_view::npos) keys["chosen"].push_back(rule.key);
  }
  return keys;
}

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

void AddModel(const TrainedModelConfig& model, Json& taken) {
  taken[model.key + ".model_name"] = model.model_name;
  taken[model.key + ".tokenizer.name"] = model.tokenizer.name;
  taken[model.key + ".freeze_vision_tower"] = model.training.freeze_vision_tower;
  if (const auto* schedule = std::get_if<MegatronSchedule>(&model.schedule.shape)) {
    taken[model.key + ".megatron_cfg.optimizer.clip_grad"] = OrNull(model.training.optimizer.max_grad_norm);
    taken[model.key + ".megatron_cfg.scheduler.start_weight_decay"] = model.schedule.base.weight_decay;
    taken[model.key + ".megatron_cfg.scheduler.end_weight_decay"] = schedule->end_weight_decay;
  }
}

void AddRollouts(const JobConfig& job, Json& taken) {
  const GenerationConfig& generation = job.policy.generation;
  taken["policy.generation.val_temperature"] = generation.validation_sampling.temperature;
  taken["policy.generation.val_top_p"] = generation.validation_sampling.top_p;
  taken["policy.generation.val_top_k"] =
      generation.validation_sampling.top_k > 0 ? Json(generation.validation_sampling.top_k) : Json();
  taken["policy.generation.colocated.enabled"] = job.cluster.generators == 0;
  for (const config::GenerationBackend& backend : config::GenerationBackends()) {
    taken["policy.generation." + std::string(backend.section) + "." + backend.length_key] = generation.max_model_len;
  }
  if (job.advantages.estimator == Estimator::kGae) {
    taken["ppo.adv_estimator.gae_lambda_value"] = job.advantages.gae.lambda_value;
    taken["ppo.adv_estimator.gae_lambda_policy"] = job.advantages.gae.lambda_policy;
  } else if (job.algorithm == Algorithm::kGrpo && job.advantages.estimator == Estimator::kGrpo) {
    taken["grpo.adv_estimator.normalize_rewards"] = job.advantages.normalize_rewards;
    taken["grpo.adv_estimator.use_leave_one_out_baseline"] = job.advantages.use_leave_one_out_baseline;
  }
}

void AddDataset(const DatasetConfig& set, Json& taken) {
  taken[set.key + ".seed"] = set.seed;
  taken[set.key + ".env_name"] = set.env_name;
  taken[set.key + ".tool_key"] = OrNull(set.tool_key);
  for (const char symbol : set.arithmetic.operators) taken[set.key + ".operators"].push_back(std::string(1, symbol));
  if (!set.source) return;
  taken[set.key + ".split"] = set.source->split;
  taken[set.key + ".image_key"] = OrNull(set.source->image_key);
  taken[set.key + ".skip_bad_rows"] = set.source->skip_bad_rows;
}

// What the job takes for keys whose defaults its resolved config leaves out.
Json Unrecorded(const JobConfig& job) {
  Json taken = Json::object();
  if (job.Trains()) {
    AddModel(job.policy, taken);
    if (job.Generates()) AddRollouts(job, taken);
  } else {
    taken["tokenizer.name"] = job.policy.tokenizer.name;
  }
  if (job.value) AddModel(*job.value, taken);
  if (job.teacher) {
    taken["teacher.tokenizer.name"] = job.teacher->tokenizer.name;
    taken["teacher.generation.temperature"] = job.teacher->temperature;
  }
  for (const auto* sets : {&job.data.train, &job.data.validation}) {
    for (const DatasetConfig& set : *sets) AddDataset(set, taken);
  }
  if (const auto* reward = FindEnvironment<RewardModelEnvConfig>(job)) {
    taken["env.reward_model.tokenizer.name"] = reward->model.tokenizer.name;
  }
  if (const auto* own = FindEnvironment<CommandEnvConfig>(job); own != nullptr && own->python) {
    taken["env.mine.interpreter"] = own->command.front();
  }
  if (const auto* service = FindEnvironment<ServiceEnvConfig>(job)) taken["env.mine.tls"] = service->tls;
  return taken;
}

Json Answer(const std::string& question, const std::string& file, const std::vector<std::string>& overrides) {
  if (question == "shape") return Shape(ParseModelShape(ReadJson(file), file));
  if (question == "yarn") return Yarn(ParseModelShape(ReadJson(file), file));
  if (question == "recipe") return config::Recipe::Load(file, overrides).values();
  const JobConfig job = LoadJobConfig(file, overrides);
  if (question == "rates") return LearningRates(job);
  if (question == "keys") return Keys(job);
  if (question == "unrecorded") return Unrecorded(job);
  if (question == "bench" && job.bench) return Benchmark(*job.bench);
  return {{"json", job.resolved_json}, {"yaml", job.resolved_yaml}, {"without_effect", job.keys_without_effect}};
}

void Serve() {
  for (std::string line; std::getline(std::cin, line);) {
    const auto words = Json::parse(line).get<std::vector<std::string>>();
    Json reply;
    try {
      reply["answer"] = Answer(words.at(0), words.at(1), {words.begin() + 2, words.end()});
    } catch (const InputError& error) {
      reply["error"] = error.what();
    }
    std::cout << reply.dump(-1, ' ', true, Json::error_handler_t::replace) << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace reins

int main() {
  try {
    reins::Serve();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
