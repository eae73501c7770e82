// Attention of one token a row over the paged cache. It is bound by reading the cache, so a block streams an item's
// pages through shared memory once, and tensor cores apply them to all the item's query heads, 16 at a time.

#include "engine/kernels/cuda/common.cuh"
#include "spec/page_size.h"

namespace reins::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kTile = 16;  // Queries, keys and dimensions in one pair of tensor-core products.
constexpr int kPage = kPageTokens;
constexpr int kStages = 2;
static_assert(kWarps * kTile == kDecodeItemQueries && kWarps * kTile == kPage);

template <int kDim>
struct SharedMemory {
  // The padding spreads the eight rows of a matrix load over all banks.
  using Page = Bf16[kPage][kDim + 8];
  struct Stage {
    Page keys, values;
  };
  struct WarpResult {
    float out[kTile][kDim + 8];
    float peak[kTile], sum[kTile];
  };

  union {
    Stage stages[kStages];
    WarpResult results[kWarps];
  };
  int parts[kDecodeItemQueries];  // Where each query's result goes.
};

// Copies 16 bytes in the background, or writes zeros.
__device__ void CopyAsync(void* to, const void* from, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(to)), "l"(from), "r"(real ? 16 : 0)
               : "memory");
}

__device__ void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <bool kTransposed>
__device__ void LoadMatrices(uint32_t (&to)[4], const Bf16* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(row)));
  }
}

// c [16, 8] += a [16, 16] b [16, 8]. Lane l holds c's rows l / 4 and l / 4 + 8, at columns 2 (l % 4) and the next.
__device__ void MultiplyAdd(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// One warp's running softmax for 16 queries. Scores are kept in base 2.
template <int kDim>
struct WarpAttention {
  using Shared = SharedMemory<kDim>;

  // Attends to kRuns runs of 16 tokens from `first`, of which those before `end` exist.
  template <int kRuns>
  __device__ void Attend(const typename Shared::Stage& stage, int first, int end) {
    if (first >= end) return;
    const int lane = threadIdx.x % kWarp;
    float scores[2 * kRuns][4] = {};
#pragma unroll
    for (int d = 0; d < kDim / kTile; ++d) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        uint32_t k[4];
        LoadMatrices<false>(k,
                            &stage.keys[first + run * kTile + lane / 16 * 8 + lane % 8][d * kTile + lane / 8 % 2 * 8]);
        MultiplyAdd(scores[2 * run], queries[d], k[0], k[1]);
        MultiplyAdd(scores[2 * run + 1], queries[d], k[2], k[3]);
      }
    }

    const float scale = kLog2E * rsqrtf(kDim);
    uint32_t weights[kRuns][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float x[4 * kRuns];
      float new_peak = peak[half];
#pragma unroll
      for (int i = 0; i < 4 * kRuns; ++i) {
        const int token = first + i / 2 * 8 + lane % 4 * 2 + i % 2;
        x[i] = token < end ? scores[i / 2][half * 2 + i % 2] * scale : -INFINITY;
        new_peak = max(new_peak, x[i]);
      }
      new_peak = LaneReduce(new_peak, Max{}, 4);
      const float shrink = Exp2(peak[half] - new_peak);
      peak[half] = new_peak;
      sum[half] *= shrink;
#pragma unroll
      for (int i = 0; i < 4 * kRuns; i += 2) {
        const float low = Exp2(x[i] - new_peak), high = Exp2(x[i + 1] - new_peak);
        sum[half] += low + high;
        weights[i / 4][half + i % 4] = PackPair(low, high);
      }
#pragma unroll
      for (auto& columns : out) columns[half * 2] *= shrink, columns[half * 2 + 1] *= shrink;
    }

#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
#pragma unroll
      for (int d = 0; d < kDim / kTile; ++d) {
        uint32_t v[4];
        LoadMatrices<true>(v, &stage.values[first + run * kTile + lane % 16][d * kTile + lane / 16 * 8]);
        MultiplyAdd(out[2 * d], weights[run], v[0], v[1]);
        MultiplyAdd(out[2 * d + 1], weights[run], v[2], v[3]);
      }
    }
  }

  __device__ void Save(typename Shared::WarpResult& result) const {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = lane / 4 + half * 8;
#pragma unroll
      for (int d = 0; d < kDim / 8; ++d) {
        *reinterpret_cast<float2*>(&result.out[query][d * 8 + lane % 4 * 2]) = {out[d][half * 2], out[d][half * 2 + 1]};
      }
      const float total = LaneReduce(sum[half], Sum{}, 4);
      if (lane % 4 == 0) result.peak[query] = peak[half], result.sum[query] = total;
    }
  }

  uint32_t queries[kDim / kTile][4];
  float out[kDim / 8][4] = {};
  float peak[2] = {ExpSum::kFloor, ExpSum::kFloor};
  float sum[2] = {};  // This lane's columns only.
};

// One item for one KV head.
template <int kDim>
struct Task {
  __device__ Task(const DecodeAttentionArgs& args, int index)
      : args(args),
        item(args.items[index / args.kv_heads]),
        kv_head(index % args.kv_heads),
        sharing(args.heads / args.kv_heads),
        queries(item.rows * sharing),
        // With few queries the warps split each page's tokens instead.
        query_tiles(queries <= kTile       ? 1
                    : queries <= 2 * kTile ? 2
                                           : 4) {}

  __device__ int RowOf(int query) const { return item.first_row + query / sharing; }
  __device__ int HeadOf(int query) const { return kv_head * sharing + query % sharing; }
  __device__ int TokensIn(int page) const { return min(kPage, item.tokens - page * kPage); }

  // Copies those tokens of a page, numbered within the item, that `wanted` says yes to.
  template <typename Wanted>
  __device__ void Fetch(int page, SharedMemory<kDim>& shared, Wanted wanted) const {
    if (TokensIn(page) <= 0) return;
    constexpr int kPieces = kDim / 8;
    auto& stage = shared.stages[page % kStages];
    const int64_t plane = static_cast<int64_t>(args.pages[item.first_page + page]) * 2 * args.kv_heads + kv_head;
    const Bf16* const keys = args.cache + plane * kPage * kDim;
    const Bf16* const values = keys + args.kv_heads * kPage * kDim;
#pragma unroll
    for (int pass = 0; pass < kPage * kPieces / kThreads; ++pass) {
      const int piece = pass * kThreads + threadIdx.x;
      const int token = page * kPage + piece / kPieces;
      if (!wanted(token)) continue;
      // Unwritten cache may hold NaNs, which even a weight of 0 would spread.
      const bool real = token < item.tokens;
      CopyAsync(&stage.keys[piece / kPieces][piece % kPieces * 8], keys + piece * 8, real);
      CopyAsync(&stage.values[piece / kPieces][piece % kPieces * 8], values + piece * 8, real);
    }
  }

  __device__ void LoadQueries(int first_query, WarpAttention<kDim>& attention) const {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = min(first_query + lane / 4 + half * 8, queries - 1);
      const int64_t vector = static_cast<int64_t>(RowOf(query)) * (args.heads + 2 * args.kv_heads) + HeadOf(query);
      const auto* const pairs = reinterpret_cast<const uint32_t*>(args.qkv + vector * kDim) + lane % 4;
#pragma unroll
      for (int d = 0; d < kDim / kTile; ++d) {
        attention.queries[d][half] = pairs[d * 8];
        attention.queries[d][half + 2] = pairs[d * 8 + 4];
      }
    }
  }

  // Merges the warps that split the tokens, and writes each query's partial result.
  __device__ void WriteParts(const SharedMemory<kDim>& shared) const {
    constexpr int kPieces = kDim / Eight::kSize;
    for (int piece = threadIdx.x; piece < queries * kPieces; piece += kThreads) {
      const int query = piece / kPieces;
      const int column = piece % kPieces * Eight::kSize;
      const int64_t vector = shared.parts[query];
      float peak = ExpSum::kFloor;
      for (int warp = query / kTile; warp < kWarps; warp += query_tiles) {
        peak = max(peak, shared.results[warp].peak[query % kTile]);
      }
      Eight out{};
      float sum = 0;
      for (int warp = query / kTile; warp < kWarps; warp += query_tiles) {
        const auto& result = shared.results[warp];
        const float share = Exp2(result.peak[query % kTile] - peak);
        const Eight values = Load(&result.out[query % kTile][column]);
        REINS_EACH(i) out[i] += values[i] * share;
        sum += result.sum[query % kTile] * share;
      }
      const float inverse_sum = 1 / sum;
      REINS_EACH(i) out[i] *= inverse_sum;
      Store(args.parts + vector * kDim + column, out);
      if (column == 0) args.part_lse[vector] = peak + log2f(sum);
    }
  }

  __device__ void Run(SharedMemory<kDim>& shared) const {
    const int warp = threadIdx.x / kWarp;
    for (int page = 0; page < kStages; ++page) Fetch(page, shared, [&](int token) { return token < item.settled; });
    if (threadIdx.x < queries) {
      shared.parts[threadIdx.x] = (args.part_starts[RowOf(threadIdx.x)] + item.part) * args.heads + HeadOf(threadIdx.x);
    }
    AwaitEarlier();
    for (int page = 0; page < kStages; ++page) {
      Fetch(page, shared, [&](int token) { return token >= item.settled; });
      CommitCopies();
    }
    WarpAttention<kDim> attention;
    LoadQueries(warp % query_tiles * kTile, attention);

    for (int page = 0; TokensIn(page) > 0; ++page) {
      asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 1) : "memory");
      __syncthreads();
      const auto& stage = shared.stages[page % kStages];
      const int first = warp / query_tiles * query_tiles * kTile;
      if (query_tiles == 1) {
        attention.template Attend<1>(stage, first, TokensIn(page));
      } else {
        for (int run = 0; run < query_tiles; run += 2)
          attention.template Attend<2>(stage, first + run * kTile, TokensIn(page));
      }
      __syncthreads();
      Fetch(page + kStages, shared, [](int /*token*/) { return true; });
      CommitCopies();  // Even none, so that as many groups are always in flight.
    }
    attention.Save(shared.results[warp]);
    __syncthreads();
    WriteParts(shared);
    __syncthreads();
  }

  const DecodeAttentionArgs& args;
  DecodeItem item;
  int kv_head, sharing, queries, query_tiles;
};

template <int kDim>
__global__ void __launch_bounds__(kThreads, kDecodeBlocksPerMultiprocessor)
    AttendKernel(const __grid_constant__ DecodeAttentionArgs args) {
  extern __shared__ uint4 memory[];
  LetNextStart();
  // The work list is copied in before the step's first kernel, so it can be read while the last one still runs.
  const int tasks = *args.item_count * args.kv_heads;
  for (int round = 0; round * gridDim.x < tasks; ++round) {
    const int index = DealtTask(round);
    if (index >= tasks) break;
    const Task<kDim> task(args, index);
    task.Run(*reinterpret_cast<SharedMemory<kDim>*>(memory));
  }
  // A kernel that never waited would let the next one overtake the one before.
  if (blockIdx.x == 0 && tasks == 0) AwaitEarlier();
}

// A warp merges kColumns values of one head of one row. Its lanes split those, and what lanes are left split the parts.
template <int kDim, int kColumns>
__global__ void __launch_bounds__(kThreads) MergeKernel(DecodeAttentionArgs args) {
  constexpr int kPieces = kColumns / Eight::kSize;
  constexpr int kInFlight = kColumns == kDim ? 4 : 8;
  LetNextStart();
  const int lane = threadIdx.x % kWarp;
  const int warp = blockIdx.x * kWarps + threadIdx.x / kWarp;
  const int vector = warp / (kDim / kColumns);
  if (vector >= args.rows * args.heads) return;
  const int column = warp % (kDim / kColumns) * kColumns + lane % kPieces * Eight::kSize;
  const int head = vector % args.heads;
  const int begin = args.part_starts[vector / args.heads];
  const int end = args.part_starts[vector / args.heads + 1];
  AwaitEarlier();

  Eight out{};
  float peak = ExpSum::kFloor;
  float sum = 0;
  const auto absorb = [&](const Eight& other, float other_peak, float other_sum) {
    const float new_peak = max(peak, other_peak);
    const float own_share = Exp2(peak - new_peak);
    const float other_share = Exp2(other_peak - new_peak);
    REINS_EACH(i) out[i] = out[i] * own_share + other[i] * other_share;
    sum = sum * own_share + other_sum * other_share;
    peak = new_peak;
  };
  for (int first = begin + lane / kPieces; first < end; first += kInFlight * kWarp / kPieces) {
    Eight parts[kInFlight];
    float lse[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int part = first + i * kWarp / kPieces;
      const int64_t at = static_cast<int64_t>(part) * args.heads + head;
      parts[i] = part < end ? Load(args.parts + at * kDim + column) : Eight{};
      lse[i] = part < end ? args.part_lse[at] : -INFINITY;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) absorb(parts[i], lse[i], 1);
  }
  for (int distance = kPieces; distance < kWarp; distance *= 2) {
    Eight other;
    REINS_EACH(i) other[i] = __shfl_xor_sync(kAllLanes, out[i], distance);
    absorb(other, __shfl_xor_sync(kAllLanes, peak, distance), __shfl_xor_sync(kAllLanes, sum, distance));
  }
  const float inverse_sum = begin < end ? 1 / sum : 0;
  REINS_EACH(i) out[i] *= inverse_sum;
  if (lane < kPieces) Store(args.out + static_cast<int64_t>(vector) * kDim + column, out);
}

template <int kDim>
void LaunchFor(const DecodeAttentionArgs& args, cudaStream_t stream) {
  Launch(AttendKernel<kDim>, args, args.blocks, kThreads, stream, sizeof(SharedMemory<kDim>));
  // Few rows have many parts each.
  const int vectors = args.rows * args.heads;
  constexpr int kFewColumns = kDim / 4 > Eight::kSize ? kDim / 4 : Eight::kSize;
  if (vectors <= args.blocks) {
    Launch(MergeKernel<kDim, kFewColumns>, args, Blocks(vectors * (kDim / kFewColumns), kWarps), kThreads, stream);
  } else {
    Launch(MergeKernel<kDim, kDim>, args, Blocks(vectors, kWarps), kThreads, stream);
  }
}

}  // namespace

void DecodeAttention(const DecodeAttentionArgs& args, cudaStream_t stream) {
  switch (args.head_dim) {
    case 16:
      return LaunchFor<16>(args, stream);
    case 32:
      return LaunchFor<32>(args, stream);
    case 64:
      return LaunchFor<64>(args, stream);
    case 128:
      return LaunchFor<128>(args, stream);
    default:
      throw std::runtime_error("no decode kernel for this head size");
  }
}

}  // namespace reins::cuda
