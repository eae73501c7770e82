#include "engine/kernels/hopper/hopper_kernels.h"

#include "engine/kernels/cuda/arguments.h"
#include "engine/kernels/cuda/fused_kernels.h"
#include "engine/kernels/forest_work.h"
#include "engine/kernels/hopper/launches.h"

namespace reins::cuda {
namespace {

// With more rows, and no SwiGLU to save, cuBLAS is faster.
constexpr int64_t kMostUngatedRows = 64;
// With fewer rows, the large tiles of the gated products leave multiprocessors idle.
constexpr int64_t kFewestGatedRows = 1024;

// Two lists on the device, sent in one copy.
template <typename First, typename Second>
class DeviceLists {
 public:
  DeviceLists(const std::vector<First>& first, const std::vector<Second>& second, at::Device device)
      : first_size_(static_cast<int>(first.size())), second_size_(static_cast<int>(second.size())) {
    std::vector<int32_t> words;
    const auto append = [&](const auto& values) {
      words.insert(words.end(), reinterpret_cast<const int32_t*>(values.data()),
                   reinterpret_cast<const int32_t*>(values.data() + values.size()));
    };
    append(first);
    append(second);
    words_ = Upload(words, device);
  }

  const First* first() const { return static_cast<const First*>(words_.const_data_ptr()); }
  const Second* second() const { return reinterpret_cast<const Second*>(first() + first_size_); }
  int first_size() const { return first_size_; }
  int second_size() const { return second_size_; }

 private:
  int first_size_, second_size_;
  Tensor words_;
};

class TiledForestAttention final : public ForestAttention {
 public:
  TiledForestAttention(ForestWork work, const ModelShape& shape, at::Device device)
      : shape_(shape), queries_(work.segments, work.queries, device), whole_keys_(std::move(work.keys)) {}

  Tensor Forward(const Tensor& qkv, const Tensor& /*cache*/, const Tensor& out) const override {
    Tensor lse = Floats(qkv, {shape_.heads, qkv.size(0)});
    AttendOverForest(ArgsOf(qkv, out, lse), CurrentStream());
    return lse;
  }

  Qkv Backward(const Tensor& qkv, const Tensor& out, const Tensor& lse, const Tensor& d_out) const override {
    const auto gradient = [&](int64_t heads) { return qkv.new_empty({qkv.size(0), heads, shape_.head_dim}); };
    Qkv d{gradient(shape_.heads), gradient(shape_.kv_heads), gradient(shape_.kv_heads)};
    const Tensor means = at::empty_like(lse);
    if (!keys_) PlanKeys(qkv.device());
    const Tensor parts = Floats(qkv, {key_parts_, 2 * shape_.KvWidth() * kForestItemRows});
    AttendOverForestBackward(
        {ArgsOf(qkv, out, lse), Pointer(d_out), Pointer(d.q), Pointer(d.k), Pointer(d.v), Pointer(means),
         Pointer(parts), keys_->first(), keys_->second(), keys_->first_size(), keys_->second_size()},
        CurrentStream());
    return d;
  }

 private:
  void PlanKeys(at::Device device) const {
    const KeyWork work = SplitKeys(whole_keys_, shape_.kv_heads, Multiprocessors());
    keys_.emplace(work.items, work.sums, device);
    key_parts_ = work.Parts();
  }

  ForestAttentionArgs ArgsOf(const Tensor& qkv, const Tensor& out, const Tensor& lse) const {
    REINS_CHECK(qkv.size(0) == queries_.first_size());
    return {Pointer(qkv),
            Pointer(out),
            Pointer(lse),
            queries_.first(),
            queries_.second(),
            queries_.second_size(),
            Size(qkv, 0),
            static_cast<int>(shape_.heads),
            static_cast<int>(shape_.kv_heads),
            static_cast<int>(shape_.head_dim),
            Multiprocessors()};
  }

  ModelShape shape_;
  DeviceLists<RowSpan, ForestItem> queries_;
  std::vector<ForestItem> whole_keys_;
  // Set by the first backward pass, which most forests never have.
  mutable std::optional<DeviceLists<ForestItem, ForestSum>> keys_;
  mutable int64_t key_parts_ = 0;
};

// The copy engine takes whole matrices whose rows start at multiples of 16 bytes.
bool Copyable(const Tensor& matrix) {
  return matrix.is_contiguous() && matrix.numel() > 0 && matrix.size(1) % 8 == 0 && matrix.storage_offset() % 8 == 0;
}

bool SuitsNarrow(const Tensor& x, const Tensor& weight, int64_t outputs) {
  return x.size(0) <= kMaxNarrowRows && outputs % kNarrowOutputMultiple == 0 && Copyable(x) && Copyable(weight);
}

bool SuitsGated(const Tensor& x, const Tensor& weight, int64_t width) {
  return x.size(0) >= kFewestGatedRows && width % kGatedOutputMultiple == 0 && Copyable(x) && Copyable(weight);
}

void RunNarrow(const Tensor& x, const Tensor& weight, const Tensor& out) {
  NarrowProduct({Pointer(x), Pointer(weight), Pointer(out), Size(x, 0), Size(x, 1), Size(out, 1),
                 /*gated=*/out.size(1) != weight.size(0), Multiprocessors()},
                CurrentStream());
}

GatedProductArgs ArgsOf(const Tensor& x, const Tensor& weight, const Tensor& gate_up, const Tensor& out) {
  return {Pointer(x), Pointer(weight), Pointer(gate_up), Pointer(out),
          Size(x, 0), Size(x, 1),      Size(out, 1),     Multiprocessors()};
}

class Hopper final : public Fused {
 public:
  Tensor Project(const Tensor& x, const Tensor& weight, const Tensor& into) const override {
    const bool widens = into.defined() && into.dtype() != x.dtype();
    if (widens || x.size(0) > kMostUngatedRows || !SuitsNarrow(x, weight, weight.size(0))) {
      return Fused::Project(x, weight, into);
    }
    Tensor out = into.defined() ? into : x.new_empty({x.size(0), weight.size(0)});
    RunNarrow(x, weight, out);
    return out;
  }

  Tensor ProjectAndGate(const Tensor& x, const Tensor& weight, const Tensor& gate_up) const override {
    const int64_t width = weight.size(0) / 2;
    const bool narrow = !gate_up.defined() && SuitsNarrow(x, weight, width);
    if (!narrow && !SuitsGated(x, weight, width)) return Fused::ProjectAndGate(x, weight, gate_up);
    Tensor out = x.new_empty({x.size(0), width});
    narrow ? RunNarrow(x, weight, out) : GatedProduct(ArgsOf(x, weight, gate_up, out), CurrentStream());
    return out;
  }

  Tensor GateBackward(const Tensor& d_y, const Tensor& weight, const Tensor& gate_up) const override {
    if (!SuitsGated(d_y, weight, weight.size(1))) return Fused::GateBackward(d_y, weight, gate_up);
    Tensor out = d_y.new_empty({d_y.size(0), weight.size(1)});
    GatedProductBackward(ArgsOf(d_y, weight, gate_up, out), CurrentStream());
    return out;
  }

  std::optional<TargetLogProbs> ProjectToLogProbs(const Tensor& x, const Tensor& weight,
                                                  const LogProbRequest& request) const override {
    const int64_t rows = x.size(0);
    const int64_t vocab = weight.size(0);
    if (vocab % 8 != 0 || !Copyable(x) || !Copyable(weight)) return std::nullopt;
    const Tensor log_probs = Floats(x, {rows});
    const Tensor log_sums = Floats(x, {rows});
    const Tensor tiles = Floats(x, {CeilDiv(vocab, kHeadTile), rows, 2});
    Tensor d_logits = request.for_backward ? x.new_empty({rows, vocab}) : Tensor();
    const auto args = [=](const Tensor& d_log_probs) -> HeadLogProbArgs {
      return {Pointer(x),        Pointer(weight), Pointer(request.targets), Pointer(log_probs),
              Pointer(log_sums), Pointer(tiles),  Pointer(d_logits),        Pointer(d_log_probs),
              Size(x, 0),        Size(x, 1),      Size(weight, 0),          request.inverse_temperature,
              Multiprocessors()};
    };
    HeadLogProbs(args({}), CurrentStream());
    return TargetLogProbs{log_probs, [args, d_logits](const Tensor& d_log_probs) {
                            REINS_CHECK(d_logits.defined());
                            HeadLogProbsBackward(args(d_log_probs), CurrentStream());
                            return d_logits;
                          }};
  }

  std::unique_ptr<ForestAttention> AttendOver(const Forest& forest, const ModelShape& shape,
                                              at::Device device) const override {
    if (shape.head_dim < 64) return Fused::AttendOver(forest, shape, device);
    return std::make_unique<TiledForestAttention>(PlanForestWork(forest), shape, device);
  }
};

}  // namespace
}  // namespace reins::cuda

const reins::Kernels& reins::HopperKernels() {
  static const cuda::Hopper kernels;
  return kernels;
}
