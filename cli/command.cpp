#include "cli/command.h"

#include "base/error.h"

namespace reins {
namespace {

constexpr const char* kConfig = "CONFIG";
constexpr const char* kOverride = "OVERRIDE";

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

CommandRegistration::CommandRegistration(Command command) {
  REINS_CHECK(!command.example.empty() && !Registry().contains(command.name));
  Command& slot = Registry()[command.name];
  slot = std::move(command);
}

const std::map<std::string, Command>& RegisteredCommands() { return Registry(); }

std::vector<Parameter> RecipeParameters(std::vector<Parameter> others) {
  others.insert(others.begin(), {{kConfig, "The recipe, a YAML file", Parameter::kRequired},
                                 {kOverride, "key=value changes a key, +key=value adds one, and ~key removes one",
                                  Parameter::kRepeated}});
  return others;
}

RecipeArguments::RecipeArguments(const Arguments& arguments)
    : config(arguments.Value(kConfig)), overrides(arguments.Values(kOverride)) {}

}  // namespace reins
