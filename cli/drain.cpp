#include "base/logging.h"
#include "cli/job_command.h"
#include "cli/terminal.h"
#include "controller/job_words.h"

namespace reins {
namespace {

int Drain(const Arguments& arguments) {
  const proto::Node node = Connect(arguments).Drain(arguments.Value("NODE"), arguments.Has("--undo"));
  std::string line = "Node " + Printable(node.name()) + " is " + NameOf(node.state());
  if (node.state() == proto::Node::DRAINING) {
    line +=
        ": jobs that save checkpoints will save and move, and the others run on. `reins nodes` shows when it is "
        "drained";
  }
  LogInfo(line);
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "drain",
    .section = Command::kCluster,
    .summary = "Give a node no more jobs, and move those that can move",
    .example = "reins drain gpu-3  # Before you service it\n"
               "reins drain gpu-3 --undo",
    .parameters = ClientParameters({
        {"NODE", "Its name in `reins nodes`"},
        {"--undo", "Let it take jobs again", Parameter::kFlag},
    }),
    .run = Drain,
});

}  // namespace
}  // namespace reins
