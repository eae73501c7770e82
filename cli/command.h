#pragma once

// What a command file declares. It registers itself, so adding a command touches no other file:
//
//   const CommandRegistration kRegistration({
//       .name = "check",
//       .summary = "Validate a job",
//       .example = "reins check configs/quickstart.yaml --json",
//       .parameters = RecipeParameters({{"--json", "Print the resolved config alone", Parameter::kFlag}}),
//       .run = Check,
//   });

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace reins {

inline constexpr int kExitSuccess = 0;
inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;

struct Parameter {
  enum Kind : uint8_t { kRequired, kOptional, kRepeated, kFlag };

  std::string name;  // "--json" and "-f,--follow" are options, and "MODEL" is positional.
  std::string help;
  Kind kind = kRequired;
};

// What the user gave, by parameter name. Asking for a name that the command did not declare is a bug.
class Arguments {
 public:
  explicit Arguments(std::map<std::string, std::vector<std::string>> values) : values_(std::move(values)) {}

  bool Has(const std::string& name) const { return !Values(name).empty(); }
  const std::string& Value(const std::string& name) const;  // Of a parameter that was given.
  const std::vector<std::string>& Values(const std::string& name) const;

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<Parameter> parameters;
  // Returns the exit status. An InputError that it throws is printed and gives status 2; any other exception, 1.
  int (*run)(const Arguments&) = nullptr;
  bool hidden = false;  // From --help.
};

struct CommandRegistration {
  explicit CommandRegistration(Command command);
};

// In order of name.
const std::map<std::string, Command>& RegisteredCommands();

// CONFIG [OVERRIDE...], and then `others`.
std::vector<Parameter> RecipeParameters(std::vector<Parameter> others = {});

struct RecipeArguments {
  explicit RecipeArguments(const Arguments& arguments);

  std::filesystem::path config;
  std::vector<std::string> overrides;
};

}  // namespace reins
