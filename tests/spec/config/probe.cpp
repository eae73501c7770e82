// Shows what spec/ computes, for tests/parity/test_config.py to compare with other libraries. Each line of standard
// input is a JSON array [QUESTION, FILE, OVERRIDE...], and gets a line of JSON back: {"answer": ...} or {"error": ...}.

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "spec/config/job_config.h"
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

Json Answer(const std::string& question, const std::string& file, const std::vector<std::string>& overrides) {
  if (question == "shape") return Shape(ParseModelShape(ReadJson(file), file));
  if (question == "yarn") return Yarn(ParseModelShape(ReadJson(file), file));
  if (question == "recipe") return config::Recipe::Load(file, overrides).values();
  const JobConfig job = LoadJobConfig(file, overrides);
  if (question == "rates") return LearningRates(job);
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
