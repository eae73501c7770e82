#include "data/image_marks.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/images/image_processor.h"

namespace reins {

void Expansion::ApplyTo(Tokens& tokens, std::vector<bool>* trained) const {
  if (replacements_.empty()) return;
  if (std::ranges::count(tokens, mark_) != std::ssize(replacements_)) {
    throw InputError("the tokenizer joins an image's mark to the text beside it; make the mark a special token");
  }
  Tokens expanded;
  std::vector<bool> flags;
  auto next = replacements_.begin();
  for (size_t i = 0; i < tokens.size(); ++i) {
    bool flag = trained != nullptr && (*trained)[i];
    if (tokens[i] == mark_) {
      expanded.insert(expanded.end(), next->tokens.begin(), next->tokens.end());
      flag = flag && !next->image;
      ++next;
    } else {
      expanded.push_back(tokens[i]);
    }
    flags.resize(expanded.size(), flag);
  }
  tokens = std::move(expanded);
  if (trained != nullptr) *trained = std::move(flags);
}

ImageMarks::ImageMarks(const Model& model)
    : model_name_(model.name), tokenizer_(*model.tokenizer), processor_(model.image_processor) {
  if (!processor_) return;
  mark_ = processor_->mark();
  disguise_ = '\x7F' + mark_.substr(1);  // No filter of a template escapes or strips this character.
}

void ImageMarks::Hide(Json& input) const {
  if (!processor_) return;
  if (input.is_string()) absl::StrReplaceAll({{mark_, disguise_}}, &input.get_ref<std::string&>());
  if (!input.is_structured()) return;
  for (Json& part : input) Hide(part);
}

Expansion ImageMarks::Resolve(std::string& text, std::span<const std::shared_ptr<const std::string>> files) const {
  Expansion expansion;
  if (!processor_) {
    if (files.empty()) return expansion;
    throw InputError("the row has an image, but " + model_name_ + " reads only text; name a vision-language model, " +
                     "such as HuggingFaceTB/SmolVLM2-2.2B-Instruct");
  }
  expansion.mark_ = tokenizer_.Encode(mark_).front();
  const std::string tail = mark_.substr(1);
  size_t marks = 0;
  for (size_t at = text.find(tail, 1); at != std::string::npos; at = text.find(tail, at + 1)) {
    char& first = text[at - 1];
    if (first == disguise_.front()) {
      first = mark_.front();
      Tokens spelled = tokenizer_.Encode(mark_.substr(0, 1));
      std::ranges::copy(tokenizer_.Encode(tail), std::back_inserter(spelled));
      expansion.replacements_.push_back({std::move(spelled)});
    } else if (first == mark_.front() && ++marks <= files.size()) {
      const TileGrid grid = processor_->Plan(*files[marks - 1]);
      expansion.images_.push_back({.file = files[marks - 1], .tiles = static_cast<int32_t>(grid.Tiles())});
      expansion.replacements_.push_back({.tokens = tokenizer_.Encode(processor_->Spell(grid)), .image = true});
    }
  }
  if (marks != files.size()) {
    throw InputError(absl::StrCat("the chat template must write ", mark_, " once for each image, but writes it ", marks,
                                  " times for ", files.size()));
  }
  return expansion;
}

}  // namespace reins
