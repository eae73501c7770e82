#include "engine/training/batch_pass.h"

#include "base/random.h"
#include "engine/kernels/fixed_order.h"
#include "engine/parallel/context_attention.h"
#include "engine/parallel/row_share.h"
#include "engine/training/head.h"
#include "spec/packing.h"

namespace reins {
namespace {

// This rank's rows of a forest.
struct ForestPass {
  ForestPass(const Decoder& decoder, const Forest& forest, DropoutKey dropout)
      : forest(forest),
        share(decoder.mesh().context, forest.Rows()),
        tokens(share.Take(Upload(forest.tokens, decoder.device()))),
        attention(AttendAcross(decoder.mesh().context, decoder.kernels(), forest, decoder.shape(), decoder.device())),
        pass{.positions = share.Take(Upload(forest.positions, decoder.device())),
             .attention = *attention,
             .dropout = dropout} {}

  // Of all rows, since the scored ones may all be another rank's.
  Tensor HiddenStates(const Decoder& decoder, ImageRows& images, Tape* tape = nullptr) const {
    const Tensor embeddings = decoder.Embed(tokens);
    images.Fill(forest, embeddings);
    return share.Gather(decoder.Forward(embeddings, pass, tape));
  }

  const Forest& forest;
  RowShare share;
  Tensor tokens;
  std::unique_ptr<ForestAttention> attention;
  Pass pass;
};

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
  DropoutKey dropout;
};

BatchPass::BatchPass(const Scorer& scorer, const MemoryPlan& plan, const Batch& batch, Tensor teacher)
    : scorer_(scorer), plan_(plan), batch_(batch), offsets_(batch.TokenOffsets()), teacher_(std::move(teacher)) {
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
  outputs_ = at::empty({scorer.readout.rows, std::ssize(scored_)},
                       at::device(scorer.readout.large ? at::kCPU : targets_.device()));
}

Tensor BatchPass::Outputs() {
  Run(Pack(plan_.micro_batch_tokens * scorer_.decoder.mesh().context.size()), nullptr);
  return outputs_;
}

std::vector<float> BatchPass::Score() {
  Outputs();
  return DownloadScores();
}

Accumulated BatchPass::Evaluate(const Loss& loss, const Denominators& denominators) {
  if (batch_.samples.empty()) return {};
  return Summarize(loss, {batch_, scored_, denominators, Outputs()});
}

Accumulated BatchPass::Train(const Loss& loss, const Denominators& denominators, Gradients& gradients,
                             const KvCache& memory, uint64_t dropout_key) {
  int64_t passes = 0;
  const std::vector<Forest> forests = PackForLockstep(gradients, passes);
  for (int64_t idle = passes - std::ssize(forests); idle > 0; --idle) gradients.PassIdly();
  if (batch_.samples.empty()) return {};
  const ScoredTokens tokens(batch_, scored_, denominators, outputs_);
  const Objective objective{loss, tokens, gradients, memory, dropout_key};
  Run(forests, &objective);
  return Summarize(loss, tokens);
}

// Without those that have nothing to score.
std::vector<Forest> BatchPass::Pack(int64_t max_rows) const {
  std::vector<Forest> forests = PackForests(batch_, max_rows, scorer_.samples_together);
  std::erase_if(forests, [&](const Forest& forest) {
    return std::ranges::lower_bound(scored_, offsets_[forest.first_sample]) ==
           std::ranges::lower_bound(scored_, offsets_[forest.end_sample]);
  });
  return forests;
}

// Replicas wait for each other in every pass, so each spreads its rows evenly over as many as the busiest needs.
std::vector<Forest> BatchPass::PackForLockstep(const Gradients& gradients, int64_t& passes) const {
  const Mesh& mesh = scorer_.decoder.mesh();
  const int64_t most_rows = plan_.micro_batch_tokens * mesh.context.size();
  std::vector<Forest> forests = Pack(most_rows);
  passes = gradients.AgreeOnPasses(std::ssize(forests));
  if (mesh.layout.data == 1 || forests.empty()) return forests;
  int64_t rows = 0;
  for (const Forest& forest : forests) rows += forest.Rows();
  for (int64_t limit = CeilDiv(rows, passes); limit < most_rows; limit += CeilDiv(limit, 8)) {
    if (std::vector<Forest> even = Pack(limit); std::ssize(even) <= passes) return even;
  }
  return forests;
}

void BatchPass::Run(const std::vector<Forest>& forests, const Objective* objective) {
  const Decoder& decoder = scorer_.decoder;
  const int64_t chunk_rows = plan_.head_rows * decoder.mesh().context.size();
  ImageRows images(decoder.tower(), batch_, forests, decoder.mesh().context, plan_.image_tiles,
                   objective != nullptr ? DropoutKey(objective->dropout_key) : std::nullopt);
  int64_t next = 0;
  for (const Forest& forest : forests) {
    int64_t begin = next;
    std::vector<int64_t> rows;
    for (const Tree& tree : forest.trees) {
      for (const Segment& branch : tree.branches) {
        for (; next < std::ssize(scored_) && scored_[next] < offsets_[branch.source + 1]; ++next) {
          rows.push_back(branch.begin + scored_[next] - offsets_[branch.source]);
        }
      }
    }

    MicroBatch micro;
    for (const Tensor& chunk : Upload(rows, decoder.device()).chunk(CeilDiv(std::ssize(rows), chunk_rows))) {
      micro.chunks.push_back({begin, begin + chunk.numel(), chunk});
      begin += chunk.numel();
    }
    if (objective != nullptr) {
      Learn(forest, micro, images, *objective);
    } else {
      micro.hidden = ForestPass(decoder, forest, {}).HiddenStates(decoder, images);
      for (size_t chunk = 0; chunk < micro.chunks.size(); ++chunk) Read(micro, chunk, /*for_backward=*/false);
    }
  }
}

void BatchPass::Learn(const Forest& forest, MicroBatch& micro, ImageRows& images, const Objective& objective) {
  const Decoder& decoder = scorer_.decoder;
  micro.dropout = SubKey(objective.dropout_key, forest.first_sample);
  const ForestPass rows(decoder, forest, micro.dropout);
  Tape tape{objective.memory.Lend(), /*recompute=*/rows.share.own_rows() > plan_.stored_tokens};
  micro.hidden = rows.HiddenStates(decoder, images, &tape);

  // A loss on whole samples knows no gradient until it has every output, and only the last chunk's logits are kept.
  const int64_t first = micro.chunks.front().begin;
  Tensor d_all_outputs;
  Reading reading;
  if (objective.loss.NeedsWholeSamples()) {
    for (size_t chunk = 0; chunk < micro.chunks.size(); ++chunk) {
      reading = {};
      reading = Read(micro, chunk, /*for_backward=*/chunk + 1 == micro.chunks.size());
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
    if (!reading.backward) reading = Read(micro, index, /*for_backward=*/true);
    const Tensor d_outputs = d_all_outputs.defined()
                                 ? d_all_outputs.slice(1, chunk.begin - first, chunk.end - first)
                                 : GradientOf(objective.loss, reading.outputs, [&](const Tensor& leaf) {
                                     return objective.tokens.SliceTokens(chunk.begin, chunk.end, leaf);
                                   });
    d_hidden.index_copy_(0, chunk.rows, reading.backward(d_outputs));
  }
  const Tensor d_embeddings =
      decoder.Backward(rows.share.Take(d_hidden), rows.pass, *rows.attention, tape, objective.gradients);
  images.Backward(d_embeddings, objective.memory.Lend());
  decoder.EmbedBackward(rows.tokens, d_embeddings);
}

Reading BatchPass::Read(const MicroBatch& micro, size_t chunk, bool for_backward) {
  const auto& [begin, end, rows] = micro.chunks[chunk];
  const Tensor teacher = teacher_.defined() ? teacher_.slice(1, begin, end).to(rows.device()).t() : Tensor();
  Reading reading = ReadHead(scorer_.decoder, scorer_.readout, micro.hidden.index_select(0, rows),
                             targets_.slice(0, begin, end), teacher, micro.HeadDropout(chunk), for_backward);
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

// The row that has a sample's last token as its input is the one that would predict a further token. So add one, and
// score only that.
Accumulated AfterLastTokens(const Batch& batch, const std::function<Accumulated(const Batch&)>& pass) {
  Batch longer{batch.prompts, batch.samples, batch.per_sample, {}, batch.images};
  std::vector<float>& mask = longer.per_token[column::kTokenMask];
  for (Sample& sample : longer.samples) {
    sample.tokens.push_back(0);
    mask.resize(mask.size() + sample.tokens.size());
    mask.back() = 1;
  }
  Accumulated result = pass(longer);
  const std::vector<int64_t> offsets = longer.TokenOffsets();
  for (size_t i = 0; i < batch.samples.size(); ++i) result.scores[i] = result.scores[offsets[i + 1] - 1];
  result.scores.resize(batch.samples.size());
  return result;
}

}  // namespace reins
