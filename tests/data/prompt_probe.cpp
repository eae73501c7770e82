// Shows the Python tests what no command prints: pixels, and the ids between turns. It answers each line of JSON with
// another.

#include <array>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "data/images/image_file.h"
#include "data/images/image_processor.h"
#include "data/prompt_source.h"

namespace reins {
namespace {

void WritePixels(const std::string& path, const std::vector<uint8_t>& pixels) {
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(pixels.data()), std::ssize(pixels));
}

// Leaves the decoded pixels and the tiles beside the file.
Json ReadImage(const ImageProcessor& processor, const std::string& path) {
  const Image image{.file = std::make_shared<const std::string>(ReadFile(path))};
  try {
    const ImageSize size = InspectImage(*image.file);
    VerifyImageChecksums(*image.file);
    const TileGrid grid = processor.Plan(*image.file);
    const Tiles tiles = processor.Read(image);
    WritePixels(path + ".pixels", DecodeImage(*image.file).pixels);
    WritePixels(path + ".tiles", tiles.pixels);
    return {{"size", {size.width, size.height}},
            {"grid", {grid.rows, grid.columns}},
            {"mean", tiles.mean},
            {"deviation", tiles.deviation}};
  } catch (const InputError& error) {
    return {{"error", error.what()}};
  }
}

// The first row's prompt, and then what follows each reply.
Json Converse(const JobConfig& job, const Model& model, const Json& request) {
  const auto prompts = MakeTextPrompts(OpenData(job).train, model, job, {{"math", request.value("tools", "")}});
  const Prompt prompt = prompts->At(std::array<int64_t, 1>{0}).front();
  Json ids = Json::array({prompt.tokens});
  Json history = *prompt.messages;
  for (const Json& turn : request.at("turns")) {
    history.push_back({{"role", "assistant"}, {"content", turn.at("reply")}});
    ids.push_back(prompts->NextTurn(prompt, history, turn.at("last_token"), turn.at("observed")));
    history.insert(history.end(), turn.at("observed").begin(), turn.at("observed").end());
  }
  return ids;
}

Json Answer(const Json& request) {
  const JobConfig job = ParseJobConfig(request.at("recipe").dump());
  const Model model = OpenModel(job, ModelFiles::kWithoutWeights);
  if (request.contains("turns")) return Converse(job, model, request);
  Json images = Json::array();
  for (const Json& path : request.at("images")) images.push_back(ReadImage(*model.image_processor, path));
  return images;
}

}  // namespace
}  // namespace reins

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << reins::Answer(reins::Json::parse(line)).dump() << '\n';
    } catch (const reins::InputError& error) {
      std::cout << reins::Json{{"error", error.what()}}.dump() << '\n';
    }
  }
}
