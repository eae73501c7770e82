// resave_probe CHECKPOINT DIR: loads a checkpoint into the engine that its config describes, and saves it again to DIR.

#include <iostream>

#include "base/files.h"
#include "data/models/model.h"
#include "engine/engine.h"
#include "spec/checkpoint.h"
#include "spec/config/job_layout.h"

namespace reins {
namespace {

void Resave(const std::filesystem::path& from, const std::filesystem::path& to) {
  const JobConfig config = ParseJobConfig(ReadText(from / checkpoint::kConfig));
  const Model model = OpenModel(config, ModelFiles::kWithWeights);
  JobWeights weights{.policy = model.folder};
  if (model.value) weights.value = model.value->folder;
  if (model.teacher) weights.teacher = model.teacher->folder;
  const auto engine = Engine::Create(model.Shapes(), weights, TrainerSettings(config, {}), nullptr);
  for (const auto& [name, role] : {std::pair(checkpoint::kPolicy, Role::kPolicy), {checkpoint::kValue, Role::kValue}}) {
    if (!std::filesystem::exists(from / name)) continue;
    engine->LoadState(role, from / name);
    std::filesystem::create_directories(to / name);
    engine->SaveState(role, /*with_optimizer=*/true)(to / name);
  }
}

}  // namespace
}  // namespace reins

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  reins::Resave(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
