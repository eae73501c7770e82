#include "cli/command_line.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "base/edit_distance.h"
#include "base/error.h"
#include "base/printable.h"
#include "cli/command.h"
#include "cli/help.h"
#include "cli/version.h"

namespace reins {
namespace {

using Words = std::vector<std::string>;

bool AsksForHelp(const std::string& word) { return word == "--help" || word == "-h"; }

// The nearest of `names` that `word` is a slip for, or the start of. Empty if there is none.
std::string LikelyMeant(const std::string& word, const Words& names) {
  constexpr size_t kMostEdits = 2;
  // Swapped letters are two edits, and still the likeliest slip.
  const auto edits = [&](const std::string& name) {
    if (std::ranges::is_permutation(word, name)) return size_t{0};
    return word.size() > 2 && name.starts_with(word) ? size_t{1} : EditDistance(word, name);
  };
  const auto nearest = std::ranges::min_element(names, {}, edits);
  return nearest != names.end() && edits(*nearest) <= std::min(kMostEdits, word.size() / 2) ? *nearest : "";
}

const Command& FindCommand(const std::string& word) {
  if (const auto found = RegisteredCommands().find(word); found != RegisteredCommands().end()) return found->second;
  Words names{"help", "--help", "--version"};
  for (const auto& [name, command] : RegisteredCommands()) {
    if (command.section != Command::kHidden) names.push_back(name);
  }
  std::string meant = LikelyMeant(word, names);
  if (word == "train") meant = "run";
  if (word.ends_with(".yaml") || word.ends_with(".yml")) meant = "run " + Printable(word);
  throw InputError(absl::StrCat("there is no command ", Printable(word), "; ",
                                meant.empty() ? "" : "did you mean `reins " + meant + "`? ",
                                "`reins --help` lists the commands"));
}

[[noreturn]] void RefuseUsage(const Command& command, const std::string& problem) {
  throw InputError(
      absl::StrCat(problem, "\nUsage: ", Synopsis(command), "; `reins help ", command.name, "` says more"));
}

// `option` has no value with it, since that may be a secret.
std::string AdviseOnOption(const Command& command, const std::string& option) {
  Words names{"--help"};
  bool takes_recipe = false;
  bool takes_overrides = false;
  for (const Parameter& parameter : command.parameters) {
    if (parameter.IsOption()) names.push_back(parameter.name.substr(parameter.name.rfind("--")));
    takes_recipe |= parameter.name == kConfigParameter;
    takes_overrides |= parameter.name == kOverrideParameter;
  }
  if (takes_recipe && option == "--config") return "; give the recipe without it";
  if (takes_overrides && absl::StrContains(option, '.')) {
    const std::string key = option.substr(option.find_first_not_of('-'));
    return absl::StrCat("; write an override without dashes, as ", key, "=VALUE");
  }
  if (const std::string meant = LikelyMeant(option, names); !meant.empty()) return "; did you mean " + meant + "?";
  return takes_overrides ? "; to change a key of the recipe, write key=value, as in grpo.max_num_steps=10" : "";
}

void RefuseLeftovers(const Command& command, Words left) {
  std::erase(left, "--");
  if (left.empty()) return;
  const auto option = std::ranges::find_if(left, [](const auto& word) { return word.size() > 1 && word[0] == '-'; });
  if (option == left.end()) RefuseUsage(command, Printable(left.front()) + " is an argument too many");
  const std::string name = Printable(option->substr(0, option->find('=')));
  RefuseUsage(command, absl::StrCat("reins ", command.name, " has no option ", name, AdviseOnOption(command, name)));
}

CLI::Option* Declare(const Parameter& parameter, CLI::App& parser) {
  if (parameter.kind == Parameter::kFlag) return parser.add_flag(parameter.name)->disable_flag_override();
  CLI::Option* option = parser.add_option(parameter.name)->type_name("value");
  if (parameter.kind != Parameter::kRepeated) return option;
  // An option takes one value each time, or it would swallow the overrides that follow it.
  return parameter.IsOption() ? option->take_all() : option->expected(0, -1)->allow_extra_args();
}

Arguments Parse(const Command& command, Words words) {
  CLI::App parser;
  parser.allow_extras();
  std::map<std::string, const CLI::Option*> options;
  for (const Parameter& parameter : command.parameters) options[parameter.name] = Declare(parameter, parser);
  std::ranges::reverse(words);  // As CLI11 takes them.
  try {
    parser.parse(words);
  } catch (const CLI::ParseError& error) {
    RefuseUsage(command, Printable(error.what()));
  }
  RefuseLeftovers(command, parser.remaining());

  std::map<std::string, Words> values;
  for (const Parameter& parameter : command.parameters) {
    const Words& given = values[parameter.name] = options.at(parameter.name)->results();
    if (parameter.kind == Parameter::kRequired && given.empty()) {
      RefuseUsage(command, absl::StrCat(parameter.Spelled(), " is missing. ", parameter.help));
    }
  }
  return Arguments(std::move(values));
}

}  // namespace

int RunCommandLine(Words words) {
  if (words.empty()) {
    std::cerr << GeneralHelp();
    return kExitBadInput;
  }
  const std::string first = words.front();
  words.erase(words.begin());
  if (first == "--version") {
    std::cout << DescribeBuild() << '\n';
  } else if (first == "help" || AsksForHelp(first)) {
    const bool general = words.empty() || words[0] == "help" || AsksForHelp(words[0]);
    std::cout << (general ? GeneralHelp() : HelpOf(FindCommand(words[0])));
  } else if (const Command& command = FindCommand(first);
             std::any_of(words.begin(), std::ranges::find(words, "--"), AsksForHelp)) {
    std::cout << HelpOf(command);
  } else {
    return command.run(Parse(command, std::move(words)));
  }
  return kExitSuccess;
}

}  // namespace reins
