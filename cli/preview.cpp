#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/logging.h"
#include "base/printable.h"
#include "cli/command.h"
#include "data/example_source.h"
#include "data/models/model.h"
#include "data/prompt_source.h"
#include "data/sets/dataset.h"
#include "environments/environment.h"
#include "spec/config/env_config.h"

namespace reins {
namespace {

constexpr int32_t kDefaultCount = 3;
constexpr std::array kSides{"chosen", "rejected"};

std::string MaskedMark(const JobConfig& config) {
  return absl::StrCat("[[masked: data.max_input_seq_length is ", config.data.max_input_seq_length, "]]");
}

// A tile's many equal tokens are counted instead of shown.
std::string Decode(const Model& model, const Tokens& tokens) {
  const TokenId image = model.shape.vision ? model.shape.vision->image_token : -1;
  std::string text;
  for (auto at = tokens.begin(); at != tokens.end();) {
    const auto tile = std::find(at, tokens.end(), image);
    text += model.tokenizer->Decode({at, tile});
    at = std::find_if(tile, tokens.end(), [&](TokenId id) { return id != image; });
    if (at != tile) absl::StrAppend(&text, "[[", at - tile, " image tokens]]");
  }
  return text;
}

Json WithTiles(Json line, const Images& images) {
  for (const Image& image : images) line["image_tiles"].push_back(image.tiles);
  return line;
}

std::string ForPeople(const Prompt& prompt, const JobConfig& config, const Model& model) {
  const std::string response =
      absl::StrCat("[[", config.Trains() ? "trained on" : "graded", ": the model's response, of up to ",
                   MostNewTokens(prompt, config.policy.generation), " tokens]]");
  return absl::StrCat("--- ", prompt.row->Location(), ": ", prompt.tokens.size(), " prompt tokens, not trained on\n",
                      Decode(model, prompt.tokens), prompt.overlong ? MaskedMark(config) : response,
                      "\n--- ground truth: ", prompt.row->ground_truth, "\n");
}

Json AsJson(const Prompt& prompt) {
  return WithTiles({{"data_location", prompt.row->Location()},
                    {"prompt", prompt.text},
                    {"token_ids", prompt.tokens},
                    {"masked", prompt.overlong},
                    {"ground_truth", prompt.row->ground_truth}},
                   prompt.images);
}

std::string WithTrainedMarked(const Transcript& transcript, const Model& model) {
  std::string text;
  Tokens run;
  for (size_t i = 0; i < transcript.tokens.size(); ++i) {
    run.push_back(transcript.tokens[i]);
    const bool trained = transcript.trained[i];
    if (i + 1 < transcript.tokens.size() && transcript.trained[i + 1] == trained) continue;
    absl::StrAppend(&text, trained ? "[[trained on: " : "", Decode(model, run), trained ? "]]" : "");
    run.clear();
  }
  return text;
}

std::string ForPeople(const Example& example, const JobConfig& config, const Model& model) {
  std::string text;
  for (size_t side = 0; side < example.transcripts.size(); ++side) {
    const Transcript& transcript = example.transcripts[side];
    absl::StrAppend(&text, "--- ", example.row->Location(),
                    config.UsesPairs() ? absl::StrCat(", ", kSides.at(side)) : "", ": ", transcript.tokens.size(),
                    " tokens");
    if (example.overlong || config.algorithm == Algorithm::kRm) {
      absl::StrAppend(&text, "\n", Decode(model, transcript.tokens),
                      example.overlong ? MaskedMark(config) : "[[trained on: the score here]]", "\n");
    } else {
      absl::StrAppend(&text, ", ", std::count(transcript.trained.begin(), transcript.trained.end(), true),
                      " trained on\n", WithTrainedMarked(transcript, model), "\n");
    }
  }
  return text;
}

Json AsJson(const Transcript& transcript) {
  return {{"text", transcript.text},
          {"token_ids", transcript.tokens},
          {"token_loss_mask", std::vector<int>(transcript.trained.begin(), transcript.trained.end())}};
}

Json AsJson(const Example& example) {
  Json line{{"data_location", example.row->Location()}, {"masked", example.overlong}};
  if (example.transcripts.size() == 1) {
    line.update(AsJson(example.transcripts.front()));
  } else {
    for (size_t side = 0; side < kSides.size(); ++side) line[kSides.at(side)] = AsJson(example.transcripts[side]);
  }
  return WithTiles(line, example.images);
}

template <class Source>
void Print(const Source& source, int64_t count, bool json, const JobConfig& config, const Model& model) {
  for (int64_t i = 0; i < std::min(count, source.size()); ++i) {
    const auto sample = source.At(std::array{i}).front();
    std::cout << (json ? AsJson(sample).dump(-1, ' ', false, Json::error_handler_t::replace)
                       : PrintableLines(ForPeople(sample, config, model), ""))
              << "\n";
  }
}

// The training rows, or each validation set.
std::vector<Dataset> SetsToShow(const JobData& data, bool validation) {
  std::vector<Dataset> sets{validation ? data.validation : data.train};
  if (validation) {
    for (const auto& [name, rows] : data.named_validation) sets.push_back(rows);
  }
  std::erase_if(sets, [](const Dataset& rows) { return rows.empty(); });
  if (sets.empty()) throw ConfigError(validation ? "data.validation" : "data.train", "there are no rows to show");
  return sets;
}

// Only the user's own environments have tools, and one may have to be started to tell them.
std::map<std::string, std::string> ToolsByEnvironment(const JobConfig& config) {
  std::map<std::string, std::string> tools;
  for (const auto& [name, env] : config.environments) {
    const ExternalEnvConfig* own = std::get_if<CommandEnvConfig>(&env->kind);
    if (own == nullptr) own = std::get_if<ServiceEnvConfig>(&env->kind);
    if (own == nullptr) continue;
    tools[name] = own->tools ? *own->tools : MakeEnvironment(*env, LogInfo)->Tools();
  }
  return tools;
}

int Preview(const Arguments& arguments) {
  const int64_t count = arguments.Number("--count", 1).value_or(kDefaultCount);
  const RecipeArguments recipe(arguments);
  const JobConfig config = LoadJobConfig(recipe.config, recipe.overrides);
  if (config.bench) throw InputError(recipe.config.string() + " is a benchmark: its prompts are random ids, not text");

  const std::vector<Dataset> sets = SetsToShow(OpenData(config), arguments.Has("--validation") || !config.Trains());
  const Model model = OpenModel(config, ModelFiles::kWithoutWeights);
  const bool json = arguments.Has("--json");
  const std::map<std::string, std::string> tools = ToolsByEnvironment(config);
  for (const Dataset& rows : sets) {
    if (config.Generates()) {
      Print(*MakeTextPrompts(rows, model, config, tools), count, json, config, model);
    } else {
      Print(ExampleSource(rows, model, config, count), count, json, config, model);
    }
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "preview",
    .summary = "Show the first samples as the model will see them",
    .details = "The chat template is applied, and the part that is trained on is marked [[like this]].",
    .example = "reins preview quickstart\n"
               "reins preview sft --validation --count 1",
    .parameters = RecipeParameters({
        {"--count", "How many to show (default 3)", Parameter::kOptional, "N"},
        {"--validation", "Show rows of each validation set instead of training rows", Parameter::kFlag},
        {"--json", "Print a JSON line for each, with its token ids", Parameter::kFlag},
    }),
    .run = Preview,
});

}  // namespace
}  // namespace reins
