#include "data/models/weight_converter.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <thread>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/parallel.h"
#include "data/vectorised.h"

namespace reins {
namespace {

constexpr int64_t kTileColumns = 64;  // Their sums fit in registers.
constexpr int64_t kBlockRows = 16;    // A tile of A stays in the first cache while this many rows use it.

template <typename T>
T Load(const char* bytes, int64_t index) {
  T value;
  std::memcpy(&value, bytes + (index * sizeof(T)), sizeof(T));
  return value;
}

template <typename T>
void Store(char* bytes, int64_t index, T value) {
  std::memcpy(bytes + (index * sizeof(T)), &value, sizeof(T));
}

uint16_t RoundToBfloat16(float value) {
  constexpr uint16_t kNan = 0x7FC0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7FFFFFFF) > 0x7F800000 ? kNan : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

REINS_VECTORISED void Decode(const char* bytes, WeightType type, int64_t count, float* values) {
  if (type == WeightType::kFloat32) {
    std::memcpy(values, bytes, count * sizeof(float));
  } else if (type == WeightType::kBfloat16) {
    for (int64_t i = 0; i < count; ++i) values[i] = std::bit_cast<float>(uint32_t{Load<uint16_t>(bytes, i)} << 16);
  } else {
    for (int64_t i = 0; i < count; ++i) values[i] = Load<_Float16>(bytes, i);
  }
}

REINS_VECTORISED void Encode(const float* values, WeightType type, int64_t count, char* bytes) {
  if (type == WeightType::kFloat32) {
    std::memcpy(bytes, values, count * sizeof(float));
  } else if (type == WeightType::kBfloat16) {
    for (int64_t i = 0; i < count; ++i) Store(bytes, i, RoundToBfloat16(values[i]));
  } else {
    for (int64_t i = 0; i < count; ++i) Store(bytes, i, static_cast<_Float16>(values[i]));
  }
}

// Adds `scale` times b [rank] times a [rank, kTileColumns] to one tile of one row.
REINS_VECTORISED void AddProduct(const float* a, const float* b, int64_t rank, float scale, float* row) {
  // Spelled out, since the compiler would vectorise over the rank instead, which is ten times slower.
  using Lanes [[gnu::vector_size(8 * sizeof(float))]] = float;
  constexpr int64_t kLanes = sizeof(Lanes) / sizeof(float);
  Lanes sums[kTileColumns / kLanes] = {};
  Lanes loaded;
  for (int64_t r = 0; r < rank; ++r) {
    for (Lanes& sum : sums) {
      std::memcpy(&loaded, a, sizeof(Lanes));
      sum += b[r] * loaded;
      a += kLanes;
    }
  }
  for (const Lanes& sum : sums) {
    std::memcpy(&loaded, row, sizeof(Lanes));
    loaded += scale * sum;
    std::memcpy(row, &loaded, sizeof(Lanes));
    row += kLanes;
  }
}

// A stored tensor as rows of its last dimension.
class Rows {
 public:
  explicit Rows(const StoredTensor& tensor) : bytes_(tensor.bytes) {
    const std::optional<WeightType> type = FindWeightType(tensor.header.dtype);
    if (!type) {
      throw InputError(absl::StrCat(tensor.file.string(), ": ", tensor.header.name, " has type ", tensor.header.dtype,
                                    "; use a model that is not quantized (BF16, F16 or F32)"));
    }
    type_ = *type;
    if (!bytes_.empty() && !tensor.header.shape.empty()) columns_ = tensor.header.shape.back();
    row_bytes_ = columns_ * static_cast<int64_t>(FormatOf(type_).bytes);
  }

  WeightType type() const { return type_; }
  int64_t columns() const { return columns_; }
  int64_t rows() const { return std::ssize(bytes_) / row_bytes_; }
  void Read(int64_t row, float* values) const { Decode(bytes_.data() + (row * row_bytes_), type_, columns_, values); }

 private:
  std::string_view bytes_;
  WeightType type_{};
  int64_t columns_ = 1;
  int64_t row_bytes_ = 0;
};

// An update, laid out for AddProduct.
class PackedUpdate {
 public:
  PackedUpdate(const LowRankUpdate& update, const StoredTensor& weight) : scale_(update.scale) {
    const Rows a(*update.a);
    const Rows b(*update.b);
    if (b.columns() != a.rows() || weight.header.shape != std::vector{b.rows(), a.columns()}) {
      throw InputError(absl::StrCat(update.a->header.name, " and ", update.b->header.name, " do not fit ",
                                    weight.header.name, " in ", weight.file.string()));
    }
    rank_ = a.rows();
    columns_ = RoundUp(a.columns(), kTileColumns);
    a_.resize(rank_ * columns_);
    std::vector<float> row(columns_);
    for (int64_t r = 0; r < rank_; ++r) {
      a.Read(r, row.data());
      for (int64_t column = 0; column < columns_; column += kTileColumns) {
        std::copy_n(&row[column], kTileColumns, &a_[(column * rank_) + (r * kTileColumns)]);
      }
    }
    b_.resize(b.rows() * rank_);
    for (int64_t output = 0; output < b.rows(); ++output) b.Read(output, &b_[output * rank_]);
  }

  // `block` holds `count` rows of the weight from row `first` on, each padded to whole tiles.
  void AddTo(float* block, int64_t first, int64_t count) const {
    for (int64_t column = 0; column < columns_; column += kTileColumns) {
      for (int64_t row = 0; row < count; ++row) {
        AddProduct(&a_[column * rank_], &b_[(first + row) * rank_], rank_, scale_, block + (row * columns_) + column);
      }
    }
  }

 private:
  float scale_;
  int64_t rank_ = 0;
  int64_t columns_ = 0;
  std::vector<float> a_;  // [tiles, rank, kTileColumns]
  std::vector<float> b_;
};

}  // namespace

std::string_view WeightConverter::Convert(const StoredTensor& weight, const std::optional<LowRankUpdate>& update) {
  const Rows source(weight);
  if (source.type() == type_ && !update) return weight.bytes;
  std::optional<PackedUpdate> packed;
  if (update) packed.emplace(*update, weight);

  const size_t row_bytes = source.columns() * FormatOf(type_).bytes;
  const size_t size = source.rows() * row_bytes;
  if (bytes_.size() < size) bytes_.assign(size, 0);
  std::atomic<int64_t> next_row = 0;
  const auto convert_blocks = [&] {
    const int64_t stride = RoundUp(source.columns(), kTileColumns);
    std::vector<float> block(kBlockRows * stride);
    for (int64_t first = 0; (first = next_row.fetch_add(kBlockRows)) < source.rows();) {
      const int64_t count = std::min(kBlockRows, source.rows() - first);
      for (int64_t row = 0; row < count; ++row) source.Read(first + row, &block[row * stride]);
      if (packed) packed->AddTo(block.data(), first, count);
      for (int64_t row = 0; row < count; ++row) {
        Encode(&block[row * stride], type_, source.columns(), &bytes_[(first + row) * row_bytes]);
      }
    }
  };
  {
    constexpr size_t kLeastBytesEach = 1 << 18;
    const size_t threads = std::min<size_t>(size / kLeastBytesEach, ParallelThreads());
    std::vector<std::jthread> others;
    for (size_t thread = 1; thread < threads; ++thread) others.emplace_back(convert_blocks);
    convert_blocks();
  }
  return {bytes_.data(), size};
}

}  // namespace reins
