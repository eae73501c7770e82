#include <absl/strings/numbers.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/command.h"
#include "data/dataset.h"
#include "data/model.h"
#include "data/prompt_source.h"

namespace reins {
namespace {

constexpr int64_t kDefaultCount = 3;

int64_t Count(const Arguments& arguments) {
  int64_t count = kDefaultCount;
  if (arguments.Has("--count") && (!absl::SimpleAtoi(arguments.Value("--count"), &count) || count < 1)) {
    throw InputError("--count must be a whole number above 0, not " + arguments.Value("--count"));
  }
  return count;
}

void PrintForPeople(const Prompt& prompt, const JobConfig& config, const Tokenizer& tokenizer) {
  std::cout << "--- " << prompt.row->Location() << ": " << prompt.tokens.size() << " prompt tokens, not trained on\n"
            << tokenizer.Decode(prompt.tokens);
  if (prompt.overlong) {
    std::cout << "[[masked: data.max_input_seq_length is " << config.data.max_input_seq_length << "]]";
  } else {
    std::cout << "[[trained on: the model's response, of up to " << MostNewTokens(prompt, config.policy.generation)
              << " tokens]]";
  }
  std::cout << "\n--- ground truth: " << prompt.row->ground_truth << "\n\n";
}

void PrintJson(const Prompt& prompt) {
  const Json line{{"data_location", prompt.row->Location()},
                  {"prompt", prompt.text},
                  {"token_ids", prompt.tokens},
                  {"masked", prompt.overlong},
                  {"ground_truth", prompt.row->ground_truth}};
  std::cout << line.dump(-1, ' ', false, Json::error_handler_t::replace) << "\n";
}

int Preview(const Arguments& arguments) {
  const int64_t count = Count(arguments);
  const RecipeArguments recipe(arguments);
  const JobConfig config = LoadJobConfig(recipe.config, recipe.overrides);
  if (config.bench) throw InputError(recipe.config.string() + " is a benchmark: its prompts are random ids, not text");

  JobData data = OpenData(config.data);
  const bool validation = arguments.Has("--validation");
  Dataset& rows = validation ? data.validation : data.train;
  if (rows.empty()) throw ConfigError(validation ? "data.validation" : "data.train", "there are no rows to show");
  const Model model = OpenModel(config, ModelFiles::kWithoutWeights);
  const std::unique_ptr<PromptSource> prompts = MakeTextPrompts(std::move(rows), model, config);
  for (int64_t i = 0; i < std::min(count, prompts->size()); ++i) {
    if (arguments.Has("--json")) {
      PrintJson(prompts->At(i));
    } else {
      PrintForPeople(prompts->At(i), config, *model.tokenizer);
    }
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "preview",
    .summary = "Show the first samples as the model will see them",
    .example = "reins preview configs/quickstart.yaml --count 5",
    .parameters = RecipeParameters({
        {"--count", "How many to show (default 3)", Parameter::kOptional},
        {"--validation", "Show validation rows instead of training rows", Parameter::kFlag},
        {"--json", "Print a JSON line for each, with its token ids", Parameter::kFlag},
    }),
    .run = Preview,
});

}  // namespace
}  // namespace reins
