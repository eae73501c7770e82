#pragma once

#include <deque>
#include <future>
#include <vector>

#include "engine/vision/tower.h"
#include "spec/packing.h"

namespace reins {

// Puts a batch's images in the place of its image tokens, forest by forest. A prompt's images go through the tower
// once, however many forests its group takes, and are held only until the last of those. Files are decoded ahead, on
// other threads.
class ImageRows {
 public:
  // The first three outlive it. The ranks of `context` split each image's tiles and each forest's rows.
  ImageRows(const std::optional<Tower>& tower, const Batch& batch, const std::vector<Forest>& forests, Group context,
            int64_t tiles_at_once, DropoutKey dropout);

  // Call it for each of the forests, in order. Overwrites the image tokens' rows of this rank's `embeddings`.
  void Fill(const Forest& forest, const Tensor& embeddings);
  // Takes the gradient of those rows, leaving zeros, and passes on that of each image which no later forest has.
  void Backward(const Tensor& d_embeddings, const Arena& memory);

 private:
  // This rank's share of some tiles of an image.
  struct Piece {
    int64_t tiles;  // Of all ranks.
    Pixels pixels;
    Tensor encoded;
    DropoutKey dropout;
  };

  struct OpenPrompt {
    int32_t prompt;
    std::vector<Piece> pieces;
    Tensor features;    // [image tokens, width].
    Tensor d_features;  // float32, from this rank's rows alone.
    // int64: where the current forest has which of them, among this rank's rows.
    Tensor rows, sources;
  };

  OpenPrompt Open(int32_t prompt, at::Device device);
  Pixels NextPixels();
  void Locate(const Forest& forest, const Tree& tree, int64_t own_rows, OpenPrompt& open) const;
  void Finish(const OpenPrompt& open, const Arena& memory) const;

  const Tower* tower_;  // Null only if no forest has images.
  const Batch& batch_;
  const std::vector<Forest>& forests_;
  Group context_;
  int64_t tiles_at_once_;
  DropoutKey dropout_;

  std::deque<Image> unread_;
  std::deque<std::future<Pixels>> reading_;
  std::vector<OpenPrompt> open_;
  size_t next_forest_ = 0;
};

}  // namespace reins
