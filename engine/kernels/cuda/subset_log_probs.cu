#include "engine/kernels/cuda/common.cuh"

namespace reins::cuda {
namespace {

constexpr int kThreads = 1024;

struct Row {
  __device__ explicit Row(const SubsetLogProbArgs& args)
      : logits(args.logits + static_cast<int64_t>(blockIdx.x) * args.vocab),
        ids(args.ids + static_cast<int64_t>(blockIdx.x) * args.subset),
        result_at(static_cast<int64_t>(blockIdx.x) * (args.subset + 1)) {}

  const float* logits;
  const int64_t* ids;
  int64_t result_at;
};

__global__ void __launch_bounds__(kThreads) SubsetLogProbsKernel(SubsetLogProbArgs args) {
  AwaitInputs();
  const Row row(args);
  float peak = -INFINITY;
  ForEachInRow(row.logits, args.vocab, [&](int, float logit) { peak = max(peak, logit); });
  peak = BlockReduce(peak, Max{}, -INFINITY);

  float mass = 0;
  float moment = 0;
  ForEachInRow(row.logits, args.vocab, [&](int, float logit) {
    const float exponent = (logit - peak) * args.inverse_temperature;
    mass += __expf(exponent);
    moment += __expf(exponent) * exponent;
  });
  mass = BlockReduce(mass, Sum{}, 0.0F);
  moment = BlockReduce(moment, Sum{}, 0.0F);

  float* const result = args.result + row.result_at;
  for (int j = threadIdx.x; j < args.subset; j += kThreads) {
    result[j] = (row.logits[row.ids[j]] - peak) * args.inverse_temperature - logf(mass);
  }
  if (threadIdx.x == 0) result[args.subset] = moment / mass - logf(mass);
}

__global__ void __launch_bounds__(kThreads) SubsetLogProbsBackwardKernel(SubsetLogProbArgs args) {
  AwaitInputs();
  const Row row(args);
  const float* const d_result = args.d_result + row.result_at;
  float d_subset = 0;
  for (int j = threadIdx.x; j < args.subset; j += kThreads) d_subset += d_result[j];
  d_subset = BlockReduce(d_subset, Sum{}, 0.0F);

  const float first_logit = row.logits[row.ids[0]];
  const float first_log_prob = args.result[row.result_at];
  const float mean = args.result[row.result_at + args.subset];
  const float d_mean = d_result[args.subset];
  Bf16* const d_logits = args.d_logits + static_cast<int64_t>(blockIdx.x) * args.vocab;
  const auto write = [&](int64_t token, float logit, float d_own) {
    const float log_prob = first_log_prob + (logit - first_logit) * args.inverse_temperature;
    const float d = d_own + __expf(log_prob) * (d_mean * (log_prob - mean) - d_subset);
    d_logits[token] = __float2bfloat16(d * args.inverse_temperature);
  };
  ForEachInRow(row.logits, args.vocab, [&](int token, float logit) { write(token, logit, 0); });
  __syncthreads();
  for (int j = threadIdx.x; j < args.subset; j += kThreads) write(row.ids[j], row.logits[row.ids[j]], d_result[j]);
}

}  // namespace

void SubsetLogProbs(const SubsetLogProbArgs& args, cudaStream_t stream) {
  Launch(SubsetLogProbsKernel, args, args.rows, kThreads, stream);
}

void SubsetLogProbsBackward(const SubsetLogProbArgs& args, cudaStream_t stream) {
  Launch(SubsetLogProbsBackwardKernel, args, args.rows, kThreads, stream);
}

}  // namespace reins::cuda
