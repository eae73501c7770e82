#include "engine/training/batch_pass.h"

#include <numeric>

#include "spec/packing.h"

namespace reins {
namespace {

// Keeps a step with nothing to train on at a loss of 0.
constexpr double kEpsilon = 1e-8;

// A batch without a mask has all of it set.
std::vector<float> MaskOrOnes(const Columns& columns, const char* name, size_t size) {
  const auto found = columns.find(name);
  return found != columns.end() ? found->second : std::vector<float>(size, 1);
}

}  // namespace

BatchPass::BatchPass(const Decoder& decoder, const MemoryPlan& plan, const Batch& batch, const Sampling& sampling)
    : decoder_(decoder), plan_(plan), batch_(batch), sampling_(sampling), offsets_(batch.TokenOffsets()) {
  const std::vector<float> mask = MaskOrOnes(batch.per_token, column::kTokenMask, offsets_.back());
  Tokens targets;
  int64_t index = 0;
  for (const Sample& sample : batch.samples) {
    for (const TokenId token : sample.tokens) {
      if (mask[index] != 0) {
        scored_.push_back(index);
        targets.push_back(token);
      }
      ++index;
    }
  }
  targets_ = Upload(targets, decoder.device());
  log_probs_ = at::empty({2, std::ssize(scored_)}, targets_.options().dtype(at::kFloat));
  if (sampling.Truncates()) {
    truncation_ = Upload<float>({sampling_.inverse_temperature, sampling_.top_k, sampling_.top_p}, decoder.device())
                      .unsqueeze(0);
  }
}

std::vector<float> BatchPass::LogProbs() {
  Run(nullptr);
  return DownloadLogProbs();
}

Accumulated BatchPass::Train(const Loss& loss, const Denominators& denominators, const KvCache& memory) {
  const Objective objective{loss, memory, UploadColumns(denominators)};
  Run(&objective);

  const std::map<std::string, Tensor> described = loss.Describe(objective.tokens);
  std::vector<Tensor> scalars;
  scalars.reserve(described.size());
  for (const auto& [name, scalar] : described) scalars.push_back(scalar.to(at::kDouble));
  const std::vector<double> values = Download<double>(at::stack(scalars));
  Accumulated result{DownloadLogProbs(), {}};
  for (const auto& [name, scalar] : described) result.metrics.emplace(name, values[result.metrics.size()]);
  return result;
}

void BatchPass::Run(const Objective* objective) {
  const at::Device device = decoder_.device();
  auto next = scored_.begin();
  for (const Forest& forest : PackForests(batch_, plan_.micro_batch_tokens)) {
    std::vector<int64_t> scored_rows;
    for (const Tree& tree : forest.trees) {
      for (const Segment& branch : tree.branches) {
        for (; next != scored_.end() && *next < offsets_[branch.source + 1]; ++next) {
          scored_rows.push_back(branch.begin + *next - offsets_[branch.source]);
        }
      }
    }
    if (scored_rows.empty()) continue;

    const Tensor rows = Upload(scored_rows, device);
    const Tensor tokens = Upload(forest.tokens, device);
    const auto attention = decoder_.kernels().AttendOver(forest, decoder_.shape(), device);
    const Pass pass{Upload(forest.positions, device), *attention};
    std::optional<Tape> tape;
    if (objective != nullptr) tape.emplace(Tape{objective->memory, /*recompute=*/forest.Rows() > plan_.stored_tokens});
    const Tensor hidden = decoder_.Forward(decoder_.Embed(tokens), pass, tape ? &*tape : nullptr);

    const Tensor d_hidden = tape ? at::zeros_like(hidden) : Tensor();
    for (const Tensor& chunk : rows.chunk(CeilDiv(rows.numel(), plan_.head_rows))) {
      const Tensor d_chunk = Score(hidden.index_select(0, chunk), objective);
      if (tape) d_hidden.index_copy_(0, chunk, d_chunk);
    }
    if (tape) decoder_.EmbedBackward(tokens, decoder_.Backward(d_hidden, pass.positions, *attention, *tape));
  }
}

Tensor BatchPass::Score(const Tensor& hidden, const Objective* objective) {
  const Kernels& kernels = decoder_.kernels();
  const int64_t begin = std::exchange(done_, done_ + hidden.size(0));
  TargetedLogits input{decoder_.Logits(hidden), targets_.slice(0, begin, done_), {}, sampling_.inverse_temperature};
  if (truncation_.defined()) input.thresholds = kernels.Thresholds(input.logits, truncation_);
  const Tensor log_probs = kernels.LogProbs(input);
  log_probs_.slice(1, begin, done_).copy_(log_probs);
  if (objective == nullptr) return {};

  // Autograd sees only the loss, which is a few operations on vectors.
  const Tensor leaf = log_probs.detach().requires_grad_();
  ScoredTokens tokens = objective->tokens.Slice(begin, done_);
  tokens.log_prob = leaf[0];
  tokens.untruncated_log_prob = leaf[1];
  objective->loss.Value(tokens).backward();

  const Tensor d_logits = at::empty_like(input.logits, hidden.options());
  kernels.LogProbsBackward(input, log_probs, leaf.grad().contiguous(), d_logits);
  return decoder_.LogitsBackward(hidden, d_logits);
}

ScoredTokens BatchPass::UploadColumns(const Denominators& denominators) const {
  const std::vector<float> token_mask = MaskOrOnes(batch_.per_token, column::kTokenMask, offsets_.back());
  const std::vector<float> sample_mask = MaskOrOnes(batch_.per_sample, column::kSampleMask, batch_.samples.size());
  std::vector<float> token_weight(token_mask.size());
  std::vector<float> sequence_weight(token_mask.size());
  for (size_t i = 0; i < batch_.samples.size(); ++i) {
    const double length = std::accumulate(token_mask.begin() + offsets_[i], token_mask.begin() + offsets_[i + 1], 0.0);
    for (int64_t t = offsets_[i]; t < offsets_[i + 1]; ++t) {
      const double mask = token_mask[t] * sample_mask[i];
      token_weight[t] = static_cast<float>(mask / (denominators.tokens + kEpsilon));
      sequence_weight[t] = static_cast<float>(mask / (length + kEpsilon) / (denominators.sequences + kEpsilon));
    }
  }

  const auto upload_scored = [&](const std::vector<float>& column) {
    std::vector<float> values;
    values.reserve(scored_.size());
    for (const int64_t index : scored_) values.push_back(column[index]);
    return Upload(values, decoder_.device());
  };
  ScoredTokens tokens{log_probs_[0], log_probs_[1], upload_scored(token_weight), upload_scored(sequence_weight), {}};
  for (const auto& [name, column] : batch_.per_token) tokens.columns[name] = upload_scored(column);
  return tokens;
}

std::vector<float> BatchPass::DownloadLogProbs() const {
  const std::vector<float> scores = Download<float>(log_probs_[0]);
  std::vector<float> all(offsets_.back());
  for (size_t i = 0; i < scored_.size(); ++i) all[scored_[i]] = scores[i];
  return all;
}

}  // namespace reins
