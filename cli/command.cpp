#include "cli/command.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "base/printable.h"

namespace reins {
namespace {

std::map<std::string, Command>& Registry() {
  static std::map<std::string, Command> commands;
  return commands;
}

}  // namespace

const std::string& Arguments::Value(const std::string& name) const {
  REINS_CHECK(Has(name));
  return Values(name).front();
}

const std::vector<std::string>& Arguments::Values(const std::string& name) const {
  REINS_CHECK(values_.contains(name));
  return values_.at(name);
}

std::optional<int32_t> Arguments::Number(const std::string& name, int32_t least, int32_t most) const {
  if (!Has(name)) return std::nullopt;
  if (int32_t number = 0; absl::SimpleAtoi(Value(name), &number) && number >= least && number <= most) return number;
  throw InputError(absl::StrCat(name, " is ", Printable(Value(name)), "; give a whole number from ", least,
                                most == INT32_MAX ? " up" : absl::StrCat(" to ", most)));
}

CommandRegistration::CommandRegistration(Command command) {
  REINS_CHECK(!command.example.empty() && !Registry().contains(command.name));
  Command& slot = Registry()[command.name];
  slot = std::move(command);
}

const std::map<std::string, Command>& RegisteredCommands() { return Registry(); }

std::vector<Parameter> RecipeParameters(std::vector<Parameter> others) {
  others.insert(others.begin(),
                {{kConfigParameter, "A recipe: a YAML file, or a name from `reins recipes`, such as quickstart",
                  Parameter::kRequired},
                 {kOverrideParameter,
                  "key=value sets a key of the recipe, and ~key removes one. Quote one that has spaces or brackets",
                  Parameter::kRepeated}});
  return others;
}

RecipeArguments::RecipeArguments(const Arguments& arguments)
    : config(arguments.Value(kConfigParameter)), overrides(arguments.Values(kOverrideParameter)) {}

}  // namespace reins
