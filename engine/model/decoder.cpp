#include "engine/model/decoder.h"

#include "base/pulse.h"
#include "engine/model/rotation_table.h"

namespace reins {

Decoder::Decoder(const ModelShape& shape, const ParameterTable& table, const ModelWeights& weights,
                 const Placement& placement, Mesh mesh)
    : shape_(table.share),
      whole_vocab_(shape.vocab),
      mesh_(std::move(mesh)),
      kernels_(placement.kernels),
      embedding_(weights.base[table.embedding]),
      final_norm_{.weight = weights.base[table.final_norm], .epsilon = shape.norm_epsilon},
      head_(table.head, weights, kernels_, mesh_.tensor) {
  const Tensor rotation_table = RotationTable(shape, placement.max_positions).to(device());
  blocks_.reserve(table.blocks.size());
  for (const BlockParameters& block : table.blocks)
    blocks_.emplace_back(shape_, kernels_, weights, block, mesh_.tensor, rotation_table);
  if (table.tower && shape_.vision) {
    tower_.emplace(*shape_.vision, *table.tower, weights, kernels_, mesh_.tensor, placement.read_tiles);
  }
}

std::pair<Tensor, Tensor> Decoder::OwnTokens(const Tensor& tokens) const {
  const Tensor shifted = tokens - FirstToken();
  const Tensor inside = shifted.clamp(0, shape_.vocab - 1);
  return {inside, (inside == shifted).unsqueeze(1)};
}

Tensor Decoder::Embed(const Tensor& tokens) const {
  if (mesh_.tensor.alone()) return embedding_.value.index_select(0, tokens);
  const auto [own, held] = OwnTokens(tokens);
  Tensor embeddings = embedding_.value.index_select(0, own).mul_(held);
  mesh_.tensor.Sum(embeddings);
  return embeddings;
}

void Decoder::EmbedBackward(const Tensor& tokens, const Tensor& d_embeddings) const {
  if (!embedding_.Trained()) return;
  if (mesh_.tensor.alone()) {
    kernels_.AddRows(embedding_.gradient, tokens, d_embeddings);
    return;
  }
  // Rows of zeros are spread over the slice, since the ordered sum takes the rows of one token in turn.
  const Tensor own = (tokens - FirstToken()).remainder(shape_.vocab);
  kernels_.AddRows(embedding_.gradient, own, d_embeddings * OwnTokens(tokens).second);
}

Tensor Decoder::Forward(const Tensor& embeddings, const Pass& pass, Tape* tape) const {
  Stream stream{.delta = embeddings};
  for (int64_t layer = 0; layer < shape_.layers; ++layer) {
    const CacheWrite cache = pass.cache != nullptr ? CacheWrite{pass.cache->Pages(layer), pass.slots} : CacheWrite{};
    stream = blocks_[layer].Forward(stream, {pass.positions, pass.attention, cache, pass.dropout}, tape);
  }
  const Tensor sum = at::empty_like(embeddings, at::kFloat);
  Tensor hidden = at::empty_like(embeddings);
  kernels_.AddNorm(stream.residual, stream.delta, final_norm_, sum, hidden);
  if (tape != nullptr) tape->final_input = sum;
  return hidden;
}

Tensor Decoder::Backward(const Tensor& d_hidden, const Pass& pass, const ForestAttention& attention, Tape& tape,
                         BlockWatcher& watcher) const {
  StreamGradient gradient{at::zeros_like(tape.final_input), d_hidden};
  kernels_.AddNormBackward(tape.final_input, final_norm_, gradient.rounded, gradient.exact);
  tape.final_input.reset();
  for (int64_t layer = shape_.layers - 1; layer >= 0; --layer) {
    const Block& block = blocks_[layer];
    BlockActivations activations = std::move(tape.blocks.back());
    tape.blocks.pop_back();
    if (tape.recompute) activations = block.Recompute(activations.input, {pass.positions, attention, {}, pass.dropout});
    watcher.BeforeBlock(layer);
    block.Backward(activations, pass.positions, attention, pass.dropout, gradient);
    watcher.AfterBlock(layer);
  }
  return gradient.exact;
}

Tensor Decoder::Logits(const Tensor& hidden, DropoutKey dropout) const {
  Tensor logits = at::empty({hidden.size(0), head_.Outputs()}, hidden.options().dtype(at::kFloat));
  head_.Forward(hidden, dropout, logits);
  if (!shape_.scalar_head) logits.slice(1, whole_vocab_ - FirstToken()).fill_(-INFINITY);
  Pulse();
  return logits;
}

std::optional<TargetLogProbs> Decoder::LogProbs(const Tensor& hidden, const LogProbRequest& request) const {
  Pulse();
  return head_.LogProbs(hidden, request);
}

Tensor Decoder::LogitsBackward(const Tensor& hidden, const Tensor& d_logits, DropoutKey dropout) const {
  return head_.Backward(hidden, d_logits, dropout);
}

}  // namespace reins
