#include <CLI/CLI.hpp>
#include <iostream>

#include "base/error.h"
#include "base/logging.h"
#include "cli/command.h"

namespace reins {
namespace {

std::string ExampleFooter(const std::string& example) { return "Example:\n  " + example; }

void Declare(const Command& command, CLI::App& app) {
  CLI::App* parser = app.add_subcommand(command.name, command.summary);
  if (command.hidden) parser->group("");
  parser->footer(ExampleFooter(command.example));
  for (const Parameter& parameter : command.parameters) {
    if (parameter.kind == Parameter::kFlag) {
      parser->add_flag(parameter.name, parameter.help)->disable_flag_override();
      continue;
    }
    CLI::Option* option = parser->add_option(parameter.name, parameter.help);
    if (option->nonpositional()) option->type_name("VALUE");
    option->required(parameter.kind == Parameter::kRequired);
    if (parameter.kind != Parameter::kRepeated) continue;
    // An option takes one value each time, or it would swallow the overrides that follow it.
    if (option->nonpositional()) {
      option->take_all();
    } else {
      option->expected(0, -1)->allow_extra_args();
    }
  }
}

int RunCommandLine(int argc, char** argv) {
  CLI::App app("Reins post-trains language models.", "reins");
  app.set_version_flag("--version", "reins " REINS_VERSION);
  app.footer(ExampleFooter("reins run configs/quickstart.yaml"));
  app.require_subcommand(0, 1);
  for (const auto& [name, command] : RegisteredCommands()) Declare(command, app);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kExitSuccess : kExitBadInput;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kExitBadInput;
  }

  const CLI::App& parser = *app.get_subcommands().front();
  const Command& command = RegisteredCommands().at(parser.get_name());
  std::map<std::string, std::vector<std::string>> values;
  for (const Parameter& parameter : command.parameters) {
    values[parameter.name] = parser.get_option(parameter.name.substr(0, parameter.name.find(',')))->results();
  }
  const int status = command.run(Arguments(std::move(values)));
  if (!std::cout.flush()) throw Error("cannot write to standard output");
  return status;
}

}  // namespace
}  // namespace reins

int main(int argc, char** argv) {
  try {
    return reins::RunCommandLine(argc, argv);
  } catch (const reins::InputError& error) {
    reins::LogError(error.what());
    return reins::kExitBadInput;
  } catch (const std::exception& error) {
    reins::LogError(error.what());
    return reins::kExitFailure;
  }
}
