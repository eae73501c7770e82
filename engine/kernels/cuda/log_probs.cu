#include "engine/kernels/cuda/common.cuh"

namespace reins::cuda {
namespace {

// Loads are single floats, since a vocabulary of any size leaves rows unaligned; several in flight make up for it.
constexpr int kThreads = 512;
constexpr int kUnroll = 8;

struct Row {
  __device__ explicit Row(const LogProbArgs& args)
      : logits(args.logits + static_cast<int64_t>(blockIdx.x) * args.vocab),
        target(args.targets[blockIdx.x]),
        threshold(args.thresholds != nullptr ? args.thresholds[blockIdx.x] : -INFINITY) {}

  __device__ bool Keeps(int token, float logit) const { return logit >= threshold || token == target; }

  const float* logits;
  int target;
  float threshold;
};

template <bool kTruncated>
__global__ void __launch_bounds__(kThreads) LogProbsKernel(LogProbArgs args) {
  AwaitInputs();
  const Row row(args);
  ExpSum all;
  ExpSum kept;
  for (int first = threadIdx.x; first < args.vocab; first += kThreads * kUnroll) {
    float scaled[kUnroll];
    float scaled_kept[kUnroll];
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      const int token = first + i * kThreads;
      const float logit = token < args.vocab ? row.logits[token] : -INFINITY;
      scaled[i] = logit * args.inverse_temperature;
      scaled_kept[i] = row.Keeps(token, logit) ? scaled[i] : -INFINITY;
    }
    all.Add(scaled);
    if (kTruncated) kept.Add(scaled_kept);
  }
  all = all.OverBlock();
  kept = kTruncated ? kept.OverBlock() : all;
  if (threadIdx.x != 0) return;
  const float target = __fmul_rn(row.logits[row.target], args.inverse_temperature);
  args.log_probs[blockIdx.x] = kept.LogShare(target);
  args.log_probs[args.rows + blockIdx.x] = all.LogShare(target);
}

__global__ void __launch_bounds__(kThreads) LogProbsBackwardKernel(LogProbArgs args) {
  AwaitInputs();
  const Row row(args);
  const float target_logit = row.logits[row.target];
  const float kept_log_prob = args.log_probs[blockIdx.x];
  const float all_log_prob = args.log_probs[args.rows + blockIdx.x];
  const float d_kept = args.d_log_probs[blockIdx.x] * args.inverse_temperature;
  const float d_all = args.d_log_probs[args.rows + blockIdx.x] * args.inverse_temperature;

  const int first = blockIdx.y * kThreads * kUnroll + threadIdx.x;
  float logits[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) logits[i] = row.logits[min(first + i * kThreads, args.vocab - 1)];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    const int token = first + i * kThreads;
    // A token's log-prob is the target's plus their difference, so no normaliser needs keeping.
    const float above_target = (logits[i] - target_logit) * args.inverse_temperature;
    float d = (token == row.target ? d_kept + d_all : 0) - d_all * __expf(all_log_prob + above_target);
    if (row.Keeps(token, logits[i])) d -= d_kept * __expf(kept_log_prob + above_target);
    if (token < args.vocab) args.d_logits[static_cast<int64_t>(blockIdx.x) * args.vocab + token] = __float2bfloat16(d);
  }
}

}  // namespace

void LogProbs(const LogProbArgs& args, cudaStream_t stream) {
  Launch(args.thresholds != nullptr ? LogProbsKernel<true> : LogProbsKernel<false>, args, args.rows, kThreads, stream);
}

void LogProbsBackward(const LogProbArgs& args, cudaStream_t stream) {
  Launch(LogProbsBackwardKernel, args, dim3(args.rows, Blocks(args.vocab, kThreads * kUnroll)), kThreads, stream);
}

}  // namespace reins::cuda
