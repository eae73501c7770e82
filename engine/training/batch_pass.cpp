#include "engine/training/batch_pass.h"

#include "base/random.h"
#include "engine/kernels/fixed_order.h"
#include "spec/packing.h"

namespace reins {
namespace {

// One model's view of a forest.
struct ForestPass {
  ForestPass(const Decoder& decoder, const Forest& forest, DropoutKey dropout)
      : tokens(Upload(forest.tokens, decoder.device())),
        attention(decoder.kernels().AttendOver(forest, decoder.shape(), decoder.device())),
        pass{.positions = Upload(forest.positions, decoder.device()), .attention = *attention, .dropout = dropout} {}

  Tensor tokens;
  std::unique_ptr<ForestAttention> attention;
  Pass pass;
};

Tensor HiddenStates(const Decoder& decoder, const Forest& forest) {
  const ForestPass rows(decoder, forest, {});
  return decoder.Forward(decoder.Embed(rows.tokens), rows.pass);
}

// Autograd sees only the loss, which is a few operations on vectors. `slice` makes the loss's input from outputs.
template <typename Slice>
Tensor GradientOf(const Loss& loss, const Tensor& outputs, const Slice& slice) {
  const Tensor leaf = outputs.detach().requires_grad_();
  const Tensor value = loss.Value(slice(leaf));
  const FixedOrderOfSums fixed_order;
  value.backward();
  return leaf.grad();
}

}  // namespace

struct BatchPass::MicroBatch {
  struct Chunk {
    int64_t begin, end;  // Among the batch's scored tokens.
    Tensor rows;         // int64: where they are in the forest.
  };

  DropoutKey HeadDropout(size_t chunk) const { return dropout ? DropoutKey(SubKey(*dropout, chunk)) : dropout; }

  std::vector<Chunk> chunks;
  Tensor hidden;
  Tensor teacher_hidden;
  DropoutKey dropout;
};

BatchPass::BatchPass(const Scorer& scorer, const MemoryPlan& plan, const Batch& batch)
    : scorer_(scorer), plan_(plan), batch_(batch), offsets_(batch.TokenOffsets()) {
  const auto mask = batch.per_token.find(column::kTokenMask);
  Tokens targets;
  int64_t index = 0;
  for (const Sample& sample : batch.samples) {
    for (const TokenId token : sample.tokens) {
      if (mask == batch.per_token.end() || mask->second[index] != 0) {
        scored_.push_back(index);
        targets.push_back(token);
      }
      ++index;
    }
  }
  targets_ = Upload(targets, scorer.decoder.device());
  outputs_ = at::empty({scorer.readout.rows, std::ssize(scored_)}, targets_.options().dtype(at::kFloat));
}

std::vector<float> BatchPass::Score() {
  Run(nullptr);
  return DownloadScores();
}

Accumulated BatchPass::Evaluate(const Loss& loss, const Denominators& denominators) {
  Run(nullptr);
  return Summarize(loss, {batch_, scored_, denominators, outputs_});
}

Accumulated BatchPass::Train(const Loss& loss, const Denominators& denominators, const KvCache& memory,
                             uint64_t dropout_key) {
  const ScoredTokens tokens(batch_, scored_, denominators, outputs_);
  const Objective objective{loss, tokens, memory, dropout_key};
  Run(&objective);
  return Summarize(loss, tokens);
}

void BatchPass::Run(const Objective* objective) {
  int64_t next = 0;
  for (const Forest& forest : PackForests(batch_, plan_.micro_batch_tokens, scorer_.samples_together)) {
    int64_t begin = next;
    std::vector<int64_t> rows;
    for (const Tree& tree : forest.trees) {
      for (const Segment& branch : tree.branches) {
        for (; next < std::ssize(scored_) && scored_[next] < offsets_[branch.source + 1]; ++next) {
          rows.push_back(branch.begin + scored_[next] - offsets_[branch.source]);
        }
      }
    }
    if (rows.empty()) continue;

    MicroBatch micro;
    for (const Tensor& chunk : Upload(rows, outputs_.device()).chunk(CeilDiv(std::ssize(rows), plan_.head_rows))) {
      micro.chunks.push_back({begin, begin + chunk.numel(), chunk});
      begin += chunk.numel();
    }
    if (scorer_.teacher != nullptr) micro.teacher_hidden = HiddenStates(*scorer_.teacher, forest);
    if (objective != nullptr) {
      Learn(forest, micro, *objective);
    } else {
      micro.hidden = HiddenStates(scorer_.decoder, forest);
      for (size_t chunk = 0; chunk < micro.chunks.size(); ++chunk) Read(micro, chunk);
    }
  }
}

void BatchPass::Learn(const Forest& forest, MicroBatch& micro, const Objective& objective) {
  const Decoder& decoder = scorer_.decoder;
  micro.dropout = SubKey(objective.dropout_key, forest.first_sample);
  const ForestPass rows(decoder, forest, micro.dropout);
  Tape tape{objective.memory.Lend(), /*recompute=*/forest.Rows() > plan_.stored_tokens};
  micro.hidden = decoder.Forward(decoder.Embed(rows.tokens), rows.pass, &tape);

  // A loss on whole samples knows no gradient until it has every output, and only the last chunk's logits are kept.
  const int64_t first = micro.chunks.front().begin;
  Tensor d_all_outputs;
  Reading reading;
  if (objective.loss.NeedsWholeSamples()) {
    for (size_t chunk = 0; chunk < micro.chunks.size(); ++chunk) {
      reading = {};
      reading = Read(micro, chunk);
    }
    d_all_outputs =
        GradientOf(objective.loss, outputs_.slice(1, first, micro.chunks.back().end), [&](const Tensor& leaf) {
          return objective.tokens.SliceSamples(static_cast<int64_t>(forest.first_sample),
                                               static_cast<int64_t>(forest.end_sample), leaf);
        });
  }

  const Tensor d_hidden = at::zeros_like(micro.hidden);
  for (size_t index = micro.chunks.size(); index-- > 0; reading = {}) {
    const MicroBatch::Chunk& chunk = micro.chunks[index];
    if (!reading.backward) reading = Read(micro, index);
    const Tensor d_outputs = d_all_outputs.defined()
                                 ? d_all_outputs.slice(1, chunk.begin - first, chunk.end - first)
                                 : GradientOf(objective.loss, reading.outputs, [&](const Tensor& leaf) {
                                     return objective.tokens.SliceTokens(chunk.begin, chunk.end, leaf);
                                   });
    d_hidden.index_copy_(0, chunk.rows,
                         decoder.LogitsBackward(micro.hidden.index_select(0, chunk.rows), reading.backward(d_outputs),
                                                micro.HeadDropout(index)));
  }
  decoder.EmbedBackward(rows.tokens, decoder.Backward(d_hidden, rows.pass, *rows.attention, tape));
}

Reading BatchPass::Read(const MicroBatch& micro, size_t chunk) {
  const auto& [begin, end, rows] = micro.chunks[chunk];
  LogitChunk logits{scorer_.decoder.kernels(), micro.hidden.scalar_type(),
                    scorer_.decoder.Logits(micro.hidden.index_select(0, rows), micro.HeadDropout(chunk)),
                    targets_.slice(0, begin, end)};
  if (scorer_.teacher != nullptr)
    logits.teacher_logits = scorer_.teacher->Logits(micro.teacher_hidden.index_select(0, rows));
  Reading reading = scorer_.readout.read(logits);
  outputs_.slice(1, begin, end).copy_(reading.outputs);
  return reading;
}

Accumulated BatchPass::Summarize(const Loss& loss, const ScoredTokens& tokens) const {
  LossMetrics described = loss.Describe(tokens);
  described["loss"] = loss.Value(tokens);
  std::vector<Tensor> scalars;
  scalars.reserve(described.size());
  for (const auto& [name, scalar] : described) scalars.push_back(scalar.to(at::kDouble));
  const std::vector<double> values = Download<double>(at::stack(scalars));
  Accumulated result{DownloadScores(), {}};
  for (const auto& [name, scalar] : described) result.metrics.emplace(name, values[result.metrics.size()]);
  return result;
}

std::vector<float> BatchPass::DownloadScores() const {
  const std::vector<float> scores = Download<float>(outputs_[Reading::kScore]);
  std::vector<float> all(offsets_.back());
  for (size_t i = 0; i < scored_.size(); ++i) all[scored_[i]] = scores[i];
  return all;
}

}  // namespace reins
