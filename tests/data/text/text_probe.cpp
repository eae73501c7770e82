// Lets the Python tests drive the tokenizer and chat templates of the folder given as the only argument.
// Answers each line of JSON on standard input with a line: {"result": ...} or {"error": ...}.

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/text/chat_template.h"
#include "data/text/tokenizer.h"

namespace reins {
namespace {

Json Answer(const Json& request, const std::filesystem::path& folder) {
  if (request.contains("messages")) {
    const ChatTemplate chat = request.contains("template")
                                  ? ChatTemplate::FromText(request["template"].get<std::string>(), "template", folder)
                                  : ChatTemplate::Load(folder).value();
    return chat.Render(request["messages"], request.value("add_generation_prompt", false),
                       request.value("variables", Json()));
  }
  static const Tokenizer kTokenizer = Tokenizer::Load(folder);
  if (request.contains("text")) return kTokenizer.Encode(request["text"].get<std::string>());
  return kTokenizer.Decode(request["ids"], request["skip_special"] ? SpecialTokens::kSkip : SpecialTokens::kKeep);
}

}  // namespace
}  // namespace reins

int main(int argc, char** argv) {
  using reins::Json;
  REINS_CHECK(argc == 2);
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << Json{{"result", reins::Answer(Json::parse(line), argv[1])}} << '\n';
    } catch (const reins::InputError& error) {
      std::cout << Json{{"error", error.what()}} << '\n';
    }
  }
}
