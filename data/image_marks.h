#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/models/model.h"

namespace reins {

// The images of one text, and what becomes of each image token that the tokenizer finds in it.
class Expansion {
 public:
  // `trained`, if given, has a flag for each token, and keeps in step. No token of an image is trained on.
  void ApplyTo(Tokens& tokens, std::vector<bool>* trained = nullptr) const;

  const Images& images() const { return images_; }

 private:
  friend class ImageMarks;

  struct Replacement {
    Tokens tokens;
    bool image = false;
  };

  TokenId mark_ = 0;
  std::vector<Replacement> replacements_;
  Images images_;
};

// A chat template writes one mark, "<image>", for each image, and that becomes the image's many tokens. The same
// characters in a message are text, and get ordinary tokens. A model without a vision tower has no mark. Immutable.
class ImageMarks {
 public:
  explicit ImageMarks(const Model& model);

  const std::string& mark() const { return mark_; }

  // Before rendering: disguises the mark in every string, and keeps its length.
  void Hide(Json& input) const;
  // After rendering: undoes that. Throws InputError unless the template wrote a mark for each file.
  Expansion Resolve(std::string& text, std::span<const std::shared_ptr<const std::string>> files) const;

 private:
  std::string model_name_;
  Tokenizer tokenizer_;
  std::shared_ptr<const ImageProcessor> processor_;
  std::string mark_;
  std::string disguise_;
};

}  // namespace reins
