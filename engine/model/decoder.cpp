#include "engine/model/decoder.h"

#include "base/pulse.h"
#include "engine/model/rotation_table.h"

namespace reins {

Decoder::Decoder(const ModelShape& shape, const ParameterTable& table, const ModelWeights& weights,
                 const Kernels& kernels, int64_t max_positions)
    : shape_(shape),
      kernels_(kernels),
      embedding_(weights.base[table.embedding]),
      final_norm_(weights.base[table.final_norm]),
      head_(table.head, weights) {
  const Tensor rotation_table = RotationTable(shape, max_positions).to(device());
  blocks_.reserve(table.blocks.size());
  for (const BlockParameters& block : table.blocks)
    blocks_.emplace_back(shape_, kernels, weights, block, rotation_table);
}

Tensor Decoder::Embed(const Tensor& tokens) const { return embedding_.value.index_select(0, tokens); }

void Decoder::EmbedBackward(const Tensor& tokens, const Tensor& d_embeddings) const {
  if (embedding_.Trained()) kernels_.AddRows(embedding_.gradient, tokens, d_embeddings);
}

Tensor Decoder::Forward(const Tensor& embeddings, const Pass& pass, Tape* tape) const {
  const int64_t rows = embeddings.size(0);
  const at::TensorOptions wide = embeddings.options().dtype(at::kFloat);
  const bool keep_all = tape != nullptr && !tape->recompute;
  Arena temporary;
  Arena& kept = tape != nullptr ? tape->memory : temporary;
  Stream stream{.delta = embeddings};
  for (int64_t layer = 0; layer < shape_.layers; ++layer) {
    const CacheWrite cache = pass.cache != nullptr ? CacheWrite{pass.cache->Pages(layer), pass.slots} : CacheWrite{};
    const Tensor input = kept.Take(rows, shape_.width, wide);
    const BlockActivations activations = blocks_[layer].Activate(
        stream, {pass.positions, pass.attention, cache, pass.dropout}, input, keep_all ? kept : temporary);
    stream = blocks_[layer].Finish(activations, pass.dropout);
    if (tape != nullptr) tape->blocks.push_back(keep_all ? activations : BlockActivations{.input = input});
  }
  const Tensor sum = at::empty({rows, shape_.width}, wide);
  Tensor hidden = at::empty_like(embeddings);
  kernels_.AddNorm(stream.residual, stream.delta, final_norm_.value, shape_.norm_epsilon, sum, hidden);
  if (tape != nullptr) tape->final_input = sum;
  return hidden;
}

Tensor Decoder::Backward(const Tensor& d_hidden, const Pass& pass, const ForestAttention& attention, Tape& tape) const {
  StreamGradient gradient{at::zeros_like(tape.final_input), d_hidden};
  kernels_.AddNormBackward(tape.final_input, final_norm_, shape_.norm_epsilon, gradient.rounded, gradient.exact);
  tape.final_input.reset();
  for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) {
    BlockActivations activations = std::move(tape.blocks.back());
    tape.blocks.pop_back();
    if (tape.recompute) {
      Arena temporary;
      activations = block->Activate({.residual = activations.input}, {pass.positions, attention, {}, pass.dropout},
                                    activations.input, temporary);
    }
    block->Backward(activations, pass.positions, attention, pass.dropout, gradient);
  }
  return gradient.exact;
}

Tensor Decoder::Logits(const Tensor& hidden, DropoutKey dropout) const {
  Tensor logits = at::empty({hidden.size(0), head_.Outputs()}, hidden.options().dtype(at::kFloat));
  head_.Forward(hidden, logits, dropout);
  Pulse();
  return logits;
}

Tensor Decoder::LogitsBackward(const Tensor& hidden, const Tensor& d_logits, DropoutKey dropout) const {
  return head_.Backward(hidden, d_logits, dropout);
}

}  // namespace reins
