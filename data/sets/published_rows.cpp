#include "data/sets/published_rows.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/checksum.h"
#include "base/error.h"
#include "data/images/image_file.h"
#include "data/sets/response_rows.h"
#include "data/shuffle.h"
#include "spec/config/data_source.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

std::string Trimmed(const std::string& text) { return std::string(absl::StripAsciiWhitespace(text)); }

std::string TextOf(const RowReader& reader, const std::string& name) {
  return reader.NonEmptyText(reader.Field(name), name);
}

std::string QuestionOf(const RowReader& reader) {
  return reader.NonEmptyText(reader.Input(), reader.entry().input_key);
}

std::vector<std::string> TextsOf(const RowReader& reader, const std::string& name) {
  const Json& list = reader.Field(name);
  if (!list.is_array() || list.empty()) reader.Fail(name, "must be a list of texts");
  std::vector<std::string> texts;
  for (const Json& item : list) texts.push_back(reader.Text(item, absl::StrCat(name, "[", texts.size(), "]")));
  return texts;
}

// From a row's content, so that a draw does not depend on the format or the order of the file.
uint64_t KeyOf(const RowReader& reader, const std::string& content) {
  return SubKey(reader.entry().seed, std::stoull(ChecksumOf(content), nullptr, 16));
}

// Whether it added any.
bool AddPaths(const RowReader& reader, const Json& node, Json& path, std::vector<NewRow>& rows) {
  constexpr size_t kMostPaths = 10000;
  const auto has = [&](const char* key) { return node.contains(key) && !node[key].is_null(); };
  if (!has("role") || !has("text") || (node["role"] != "prompter" && node["role"] != "assistant")) {
    reader.Fail("prompt", R"(must be a tree of messages, each with a "text" and the "role" prompter or assistant)");
  }
  if (rows.size() > kMostPaths) reader.Fail("prompt", absl::StrCat("has more than ", kMostPaths, " paths"));
  const bool is_reply = node["role"] == "assistant";
  path.push_back(MessageOf(is_reply ? "assistant" : "user", reader.Text(node["text"], "prompt")));
  bool added = false;
  if (has("replies")) {
    for (const Json& next : node["replies"]) added = AddPaths(reader, next, path, rows) || added;
  }
  path.erase(path.size() - 1);
  if (added || !is_reply) return added;
  rows.push_back(reader.Answered(reader.Question(path, "prompt"), node["text"], "prompt"));
  return true;
}

NewRow AskAboutImage(const RowReader& reader, std::string question, ImageColumn images) {
  if (images.values.empty() && reader.entry().source->image_key) {
    reader.Fail(
        ImageFields(reader.entry()).back(),
        absl::StrCat("is missing or empty; name the field with the image in ", reader.entry().key, ".image_key"));
  }
  images.values.resize(std::min<size_t>(images.values.size(), 1));
  absl::StrReplaceAll({{"<image>", ""}}, &question);
  return reader.Question(ListOf(MessageOf("user", std::move(question))), reader.entry().input_key, images);
}

std::string CocoPath(const RowReader& reader) {
  std::string written = TextOf(reader, "image_path");
  const std::optional<fs::path>& named = reader.entry().source->coco_folder;
  const fs::path file = named.value_or("coco_images") / std::string(absl::StripPrefix(written, "coco/"));
  std::error_code ignored;
  if (fs::exists(file, ignored)) return fs::absolute(file);
  if (!written.starts_with("coco/")) return written;
  reader.Fail("image_path",
              absl::StrCat("needs ", file.string(), ". Unpack COCO's train2014.zip, from cocodataset.org, ",
                           "in a folder, and name that in ", reader.entry().key, ".download_dir"));
}

// In thousandths of the image's sides.
std::string ScaledBox(const RowReader& reader, ImageSize size) {
  constexpr double kScale = 1000;
  constexpr double kFarthest = 1e9;
  const Json& box = reader.Field("bbox");
  const auto is_edge = [](const Json& edge) { return edge.is_number() && std::abs(edge.get<double>()) < kFarthest; };
  if (!box.is_array() || box.size() != 4 || !std::all_of(box.begin(), box.end(), is_edge)) {
    reader.Fail("bbox", "must be four numbers of pixels: left, top, right and bottom");
  }
  std::vector<int64_t> edges;
  for (const Json& edge : box) {
    const auto side = static_cast<double>(edges.size() % 2 == 0 ? size.width : size.height);
    edges.push_back(std::lrint(edge.get<double>() / side * kScale));
  }
  return absl::StrCat("[", absl::StrJoin(edges, ", "), "]");
}

NewRow AskToChoose(const RowReader& reader, const std::vector<std::string>& options, const std::string& letter) {
  constexpr size_t kLetters = 26;
  const DatasetConfig& entry = reader.entry();
  if (options.size() > kLetters) reader.Fail("options", absl::StrCat("must be at most ", kLetters));
  const auto letter_of = [](size_t option) { return std::string(1, static_cast<char>('A' + option)); };
  if (letter.size() != 1 || letter < "A" || letter > letter_of(options.size() - 1)) {
    reader.Fail(entry.output_key, "must be a letter from A to " + letter_of(options.size() - 1));
  }
  std::string text = absl::StrCat("Question: ", QuestionOf(reader), "\nOptions:");
  for (size_t i = 0; i < options.size(); ++i) absl::StrAppend(&text, "\n", letter_of(i), ") ", options[i]);
  return reader.Answered(reader.Question(ListOf(MessageOf("user", std::move(text))), entry.input_key), letter,
                         entry.output_key);
}

std::string LetterOf(const RowReader& reader) {
  return absl::AsciiStrToUpper(Trimmed(reader.Text(reader.Output(), reader.entry().output_key)));
}

}  // namespace

void ReadNuminaMathRow(const RowReader& reader, std::vector<NewRow>& rows) {
  const auto word = [&](const std::string& name) {
    return reader.Has(name) ? absl::AsciiStrToLower(Trimmed(reader.Text(reader.Field(name), name))) : "";
  };
  const auto is_faulty = [&](const char* name) { return reader.Find(name) != nullptr && word(name) != "yes"; };
  const DataSource& source = *reader.entry().source;
  reader.Input();  // A wrong key must not look like a file of proofs.
  const std::string answer = word(reader.entry().output_key);
  const bool is_proof = answer.empty() || answer == "proof" || answer == "notfound" || word("question_type") == "proof";
  if (source.verifiable_only && is_proof) return;
  if (source.require_valid && (is_faulty("problem_is_valid") || is_faulty("solution_is_valid"))) return;
  rows.push_back(ReadResponseRow(reader));
}

void ReadMessageTree(const RowReader& reader, std::vector<NewRow>& rows) {
  Json path = Json::array();
  AddPaths(reader, reader.Field("prompt"), path, rows);
}

NewRow ReadSquadRow(const RowReader& reader) {
  const std::string passage = TextOf(reader, "context");
  // A system_prompt_file replaces the system message, and must not take the passage with it.
  const bool in_question = reader.entry().system_prompt_file.has_value();
  Json messages = in_question ? Json::array() : ListOf(MessageOf("system", passage));
  messages.push_back(MessageOf("user", (in_question ? passage + "\n\n" : "") + QuestionOf(reader)));
  return reader.Answered(reader.Question(std::move(messages), reader.entry().input_key), reader.Output(),
                         reader.entry().output_key);
}

NewRow ReadHelpSteer3Row(const RowReader& reader) {
  const std::string field = "overall_preference";
  double preference = 0;
  if (!absl::SimpleAtod(TextOf(reader, field), &preference)) reader.Fail(field, "must be a number");
  const std::string chosen = preference > 0 ? "response2" : "response1";
  const std::string rejected = preference < 0 ? "response2" : "response1";
  NewRow row = reader.Question(reader.MessagesOrText(reader.Field("context"), "context", "user"), "context");
  row = reader.Answered(std::move(row), reader.Field(chosen), chosen);
  if (reader.rules().use != RowUse::kPreference) return row;
  return reader.Answered(std::move(row), reader.Field(rejected), rejected);
}

NewRow ReadClevrRow(const RowReader& reader) {
  constexpr std::string_view kOpening = "<answer>";
  const std::string& field = reader.entry().output_key;
  std::string answer = reader.Text(reader.Output(), field);
  const size_t opening = answer.find(kOpening);
  if (const size_t closing = answer.find("</answer>", opening); closing != std::string::npos) {
    answer = answer.substr(opening + kOpening.size(), closing - opening - kOpening.size());
  }
  return reader.Answered(AskAboutImage(reader, QuestionOf(reader), reader.Images()), Trimmed(answer), field);
}

NewRow ReadGeometry3kRow(const RowReader& reader) {
  return reader.Answered(AskAboutImage(reader, QuestionOf(reader), reader.Images()), reader.Output(),
                         reader.entry().output_key);
}

NewRow ReadRefCocoRow(const RowReader& reader) {
  const std::vector<std::string> captions = TextsOf(reader, "captions");
  const bool validates = reader.Has("split") && TextOf(reader, "split").find("val") != std::string::npos;
  const std::string& caption = validates ? *std::ranges::max_element(captions, {}, &std::string::size)
                                         : captions[KeyOf(reader, absl::StrJoin(captions, "\n")) % captions.size()];
  ImageColumn images = reader.Images();
  Json path;
  if (images.values.empty()) images = {"image_path", {&(path = CocoPath(reader))}};
  NewRow row = AskAboutImage(reader, "Give the bounding box of the region that this phrase describes: " + caption,
                             std::move(images));
  const std::string box = ScaledBox(reader, InspectImage(*row.images.front()));
  return reader.Answered(std::move(row), box, "bbox");
}

NewRow ReadMmluRow(const RowReader& reader) {
  std::vector<std::string> options;
  for (const char* letter : {"A", "B", "C", "D"}) options.push_back(reader.Text(reader.Field(letter), letter));
  return AskToChoose(reader, options, LetterOf(reader));
}

NewRow ReadMmluProRow(const RowReader& reader) {
  return AskToChoose(reader, TextsOf(reader, "options"), LetterOf(reader));
}

NewRow ReadGpqaRow(const RowReader& reader) {
  const std::vector<std::string> answers{reader.NonEmptyText(reader.Output(), reader.entry().output_key),
                                         TextOf(reader, "Incorrect Answer 1"), TextOf(reader, "Incorrect Answer 2"),
                                         TextOf(reader, "Incorrect Answer 3")};
  std::vector<std::string> options;
  std::string letter;
  for (const int64_t answer : Permutation(answers.size(), KeyOf(reader, QuestionOf(reader)))) {
    if (answer == 0) letter = static_cast<char>('A' + options.size());
    options.push_back(answers[answer]);
  }
  return AskToChoose(reader, options, letter);
}

}  // namespace reins
