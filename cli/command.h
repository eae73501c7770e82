#pragma once

// What a command file declares. It registers itself, so adding a command touches no other file:
//
//   const CommandRegistration kRegistration({
//       .name = "check",
//       .summary = "Validate a job",
//       .example = "reins check quickstart --json  # What the example is for",
//       .parameters = RecipeParameters({{"--json", "Print the resolved config alone", Parameter::kFlag}}),
//       .run = Check,
//   });

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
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
  std::string value = "VALUE";  // What the help calls an option's value.

  bool IsOption() const { return name.starts_with('-'); }
  std::string Spelled() const { return IsOption() && kind != kFlag ? name + " " + value : name; }
};

// What the user gave, by parameter name. Asking for a name that the command did not declare is a bug.
class Arguments {
 public:
  explicit Arguments(std::map<std::string, std::vector<std::string>> values) : values_(std::move(values)) {}

  bool Has(const std::string& name) const { return !Values(name).empty(); }
  const std::string& Value(const std::string& name) const;  // Of a parameter that was given.
  const std::vector<std::string>& Values(const std::string& name) const;
  // Null if it was not given. Throws InputError for anything but a whole number in that range.
  std::optional<int32_t> Number(const std::string& name, int32_t least, int32_t most = INT32_MAX) const;

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  enum Section : uint8_t { kTraining, kResults, kCluster, kHidden };

  std::string name;
  Section section = kTraining;  // Of `reins --help`.
  std::string summary;          // For that list, so one short line.
  std::string details;          // Sentences that follow it in the command's own help.
  std::string example;          // A command a line. Two spaces and a # begin its comment.
  std::vector<Parameter> parameters;
  // Returns the exit status. An InputError that it throws is printed and gives status 2; any other exception, 1.
  int (*run)(const Arguments&) = nullptr;
};

struct CommandRegistration {
  explicit CommandRegistration(Command command);
};

// In order of name.
const std::map<std::string, Command>& RegisteredCommands();

inline constexpr const char* kConfigParameter = "CONFIG";
inline constexpr const char* kOverrideParameter = "OVERRIDE";

// CONFIG [OVERRIDE...], and then `others`.
std::vector<Parameter> RecipeParameters(std::vector<Parameter> others = {});

struct RecipeArguments {
  explicit RecipeArguments(const Arguments& arguments);

  std::filesystem::path config;
  std::vector<std::string> overrides;
};

}  // namespace reins
