#include "engine/vision/image_rows.h"

#include "base/random.h"
#include "engine/parallel/row_share.h"

namespace reins {
namespace {

constexpr size_t kImagesAhead = 8;

}  // namespace

ImageRows::ImageRows(const std::optional<Tower>& tower, const Batch& batch, const std::vector<Forest>& forests,
                     Group context, int64_t tiles_at_once, DropoutKey dropout)
    : tower_(tower ? &*tower : nullptr),
      batch_(batch),
      forests_(forests),
      context_(std::move(context)),
      tiles_at_once_(tiles_at_once),
      dropout_(dropout) {
  int32_t last = -1;
  for (const Forest& forest : forests) {
    for (const Tree& tree : forest.trees) {
      if (std::exchange(last, tree.trunk.source) == tree.trunk.source) continue;
      for (const Image& image : batch.ImagesOf(last)) unread_.push_back(image);
    }
  }
  if (!unread_.empty() && tower_ == nullptr) throw InputError("a sample has images, but the teacher reads only text");
}

void ImageRows::Fill(const Forest& forest, const Tensor& embeddings) {
  ++next_forest_;
  std::erase_if(open_, [&](const OpenPrompt& open) { return open.prompt != forest.trees.front().trunk.source; });
  for (const Tree& tree : forest.trees) {
    const int32_t prompt = tree.trunk.source;
    if (batch_.ImagesOf(prompt).empty()) continue;
    if (open_.empty() || open_.back().prompt != prompt) open_.push_back(Open(prompt, embeddings.device()));
    OpenPrompt& open = open_.back();
    Locate(forest, tree, embeddings.size(0), open);
    embeddings.index_copy_(0, open.rows, open.features.index_select(0, open.sources));
  }
}

ImageRows::OpenPrompt ImageRows::Open(int32_t prompt, at::Device device) {
  OpenPrompt open{.prompt = prompt};
  std::vector<Tensor> features;
  for (size_t left = batch_.ImagesOf(prompt).size(); left > 0; --left) {
    const Pixels image = NextPixels();
    const int64_t pieces = CeilDiv(image.values.size(0), tiles_at_once_ * context_.size());
    for (const Tensor& tiles : image.values.chunk(pieces)) {
      const RowShare share(context_, tiles.size(0));
      const Tensor own = share.Take(tiles);
      const Tensor sent = HostBuffer(own.sizes(), at::kByte, device).copy_(own).to(device, /*non_blocking=*/true);
      Piece piece{.tiles = tiles.size(0), .pixels = {sent, image.mean, image.deviation}};
      // The complement keeps these masks apart from the decoder's.
      if (dropout_) piece.dropout = SubKey(SubKey(~*dropout_, prompt), open.pieces.size());
      piece.encoded = tower_->Encode(piece.pixels, piece.dropout);
      const Tensor connected = tower_->connector().Forward(piece.encoded, piece.dropout);
      features.push_back(share.Gather(connected.view({share.own_rows(), -1, connected.size(1)})).flatten(0, 1));
      open.pieces.push_back(std::move(piece));
    }
  }
  open.features = at::cat(features);
  return open;
}

Pixels ImageRows::NextPixels() {
  for (; !unread_.empty() && reading_.size() < kImagesAhead; unread_.pop_front()) {
    reading_.push_back(std::async(std::launch::async, &Tower::Read, tower_, unread_.front()));
  }
  std::future<Pixels> next = std::move(reading_.front());
  reading_.pop_front();
  return next.get();
}

void ImageRows::Locate(const Forest& forest, const Tree& tree, int64_t own_rows, OpenPrompt& open) const {
  const int64_t first_row = context_.rank() * own_rows;
  std::vector<int64_t> rows;
  std::vector<int64_t> sources;
  const auto scan = [&](const Segment& segment, int64_t source) {
    for (int64_t row = segment.begin; row < segment.End() && source < open.features.size(0); ++row) {
      if (forest.tokens[row] != tower_->shape().image_token) continue;
      if (row >= first_row && row < first_row + own_rows) {
        rows.push_back(row - first_row);
        sources.push_back(source);
      }
      ++source;
    }
    return source;
  };
  const int64_t in_trunk = scan(tree.trunk, 0);
  for (const Segment& branch : tree.branches) scan(branch, in_trunk);
  open.rows = Upload(rows, open.features.device());
  open.sources = Upload(sources, open.features.device());
}

void ImageRows::Backward(const Tensor& d_embeddings, const Arena& memory) {
  const int32_t continued = next_forest_ < forests_.size() ? forests_[next_forest_].trees.front().trunk.source : -1;
  for (OpenPrompt& open : open_) {
    if (!open.d_features.defined()) open.d_features = at::zeros(open.features.sizes(), d_embeddings.options());
    tower_->kernels().AddRows(open.d_features, open.sources, d_embeddings.index_select(0, open.rows));
    d_embeddings.index_fill_(0, open.rows, 0);
    if (open.prompt != continued) Finish(open, memory);
  }
}

void ImageRows::Finish(const OpenPrompt& open, const Arena& memory) const {
  context_.Sum(open.d_features);
  const Tensor by_tile = open.d_features.view({-1, tower_->shape().TokensPerTile(), open.d_features.size(1)});
  int64_t first = 0;
  for (const Piece& piece : open.pieces) {
    const Tensor own = RowShare(context_, piece.tiles).Take(by_tile.narrow(0, first, piece.tiles));
    first += piece.tiles;
    const Tensor d_connected = own.flatten(0, 1).to(open.features.scalar_type());
    const Tensor d_encoded = tower_->connector().Backward(piece.encoded, d_connected, piece.dropout);
    if (tower_->Trained()) tower_->Backward(piece.pixels, d_encoded, piece.dropout, memory);
  }
}

}  // namespace reins
