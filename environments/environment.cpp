#include "environments/environment.h"

#include "base/error.h"
#include "environments/code/code_environment.h"
#include "environments/external/external.h"
#include "environments/math/judges.h"
#include "environments/puzzle/puzzle_judge.h"
#include "environments/vision/vision_judge.h"
#include "spec/config/env_config.h"

namespace reins {

std::string Conversation::AssistantText() const {
  std::string text;
  for (const ChatMessage& message : std::span(messages).subspan(prompt_messages)) {
    if (message.role == "assistant") text += message.content;
  }
  return text;
}

std::unique_ptr<Environment> MakeEnvironment(const EnvConfig& config, NoticeSink notice) {
  const auto& kind = config.kind;
  const std::string key = "env." + config.name;
  if (const auto* math = std::get_if<MathEnvConfig>(&kind)) return RunJudge(MakeMathJudge(math->verifier));
  if (std::holds_alternative<MathMultiRewardEnvConfig>(kind)) return RunJudge(MakeMultiRewardJudge());
  if (std::holds_alternative<CodeJaccardEnvConfig>(kind)) return RunJudge(MakeJaccardJudge());
  if (const auto* vision = std::get_if<VisionEnvConfig>(&kind)) return RunJudge(MakeVisionJudge(*vision));
  if (const auto* game = std::get_if<SlidingPuzzleEnvConfig>(&kind)) return RunJudge(MakePuzzleJudge(game->max_moves));
  if (const auto* code = std::get_if<CodeEnvConfig>(&kind)) return MakeCodeEnvironment(*code, key);
  if (const auto* command = std::get_if<CommandEnvConfig>(&kind))
    return StartProcessPool(*command, key, std::move(notice));
  if (const auto* service = std::get_if<ServiceEnvConfig>(&kind)) return ConnectToService(*service, key);
  throw ConfigError(key, "it needs a job's workers, so only `reins run` and `reins submit` can use it");
}

}  // namespace reins
