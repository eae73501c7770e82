#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <iostream>
#include <sstream>

#include "base/error.h"
#include "cli/command.h"
#include "data/models/model.h"
#include "data/text/tokenizer.h"

namespace reins {
namespace {

Tokens ParseIds(const std::string& text) {
  Tokens ids;
  for (const auto word : absl::StrSplit(text, absl::ByAnyChar(" \t\r\n,[]"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(word, &ids.emplace_back()) || ids.back() < 0) {
      throw InputError("'" + std::string(word.substr(0, 40)) +
                       "' is not a token id; --decode reads whole numbers separated by spaces");
    }
  }
  return ids;
}

int Tokenize(const Arguments& arguments) {
  const auto tokenizer = Tokenizer::Load(ResolveModelFolder(arguments.Value("MODEL"), ModelFiles::kWithoutWeights));
  std::ostringstream input;
  input << std::cin.rdbuf();
  if (arguments.Has("--decode")) {
    std::cout << tokenizer.Decode(ParseIds(input.str()));
  } else {
    std::cout << absl::StrJoin(tokenizer.Encode(input.view()), " ") << '\n';
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "tokenize",
    .section = Command::kResults,
    .summary = "Turn text on standard input into token ids, or back",
    .details = "It adds no special token.",
    .example = "printf 'Hello, world' | reins tokenize HuggingFaceTB/SmolLM2-135M-Instruct\n"
               "echo 19556 28 905 | reins tokenize HuggingFaceTB/SmolLM2-135M-Instruct --decode",
    .parameters = {{"MODEL", "A model's folder, or its name on the Hugging Face hub"},
                   {"--decode", "Turn ids back into text", Parameter::kFlag}},
    .run = Tokenize,
});

}  // namespace
}  // namespace reins
