// reins-arrow.so: the records of Parquet and Arrow files.

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/byte_size.h>
#include <arrow/util/utf8.h>
#include <fcntl.h>
#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "data/files/formats.h"

namespace reins {
namespace {

using Rows = std::shared_ptr<arrow::RecordBatch>;
using JsonParser = decltype(TableRequest::parse_json);

constexpr int64_t kBatchBytes = int64_t{1} << 20U;
constexpr int64_t kMostBatchRows = 2048;
constexpr int64_t kFirstBatchRows = 16;

int64_t BatchRows(int64_t rows, int64_t bytes) {
  return std::clamp<int64_t>(kBatchBytes / std::max<int64_t>(bytes / std::max<int64_t>(rows, 1), 1), 1, kMostBatchRows);
}

void Check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T Checked(arrow::Result<T> result) {
  Check(result.status());
  return std::move(result).ValueUnsafe();
}

[[noreturn]] void FailAt(const std::string& file, int64_t row, const std::string& column, const char* problem) {
  throw InputError(file + ":" + std::to_string(row) + ": \"" + column + "\" " + problem);
}

// Turns the values of one row into JSON. Throws InputError with a message that reads on from a column's name.
class Converter {
 public:
  explicit Converter(JsonParser parse) : parse_(parse) {}

  Json Value(const arrow::Array& array, int64_t i, size_t level = 1) {
    if (level > kMostJsonDepth || ++values_ > kMostJsonValues) throw InputError("has too many levels or values");
    if (array.IsNull(i)) return nullptr;
    switch (array.type_id()) {
      using enum arrow::Type::type;
      using namespace arrow;
        // clang-format off
      case BOOL: return As<BooleanArray>(array).Value(i);
      case INT8: return As<Int8Array>(array).Value(i);
      case INT16: return As<Int16Array>(array).Value(i);
      case INT32: return As<Int32Array>(array).Value(i);
      case INT64: return As<Int64Array>(array).Value(i);
      case UINT8: return As<UInt8Array>(array).Value(i);
      case UINT16: return As<UInt16Array>(array).Value(i);
      case UINT32: return As<UInt32Array>(array).Value(i);
      case UINT64: return As<UInt64Array>(array).Value(i);
      case FLOAT: return Number(Widened(As<FloatArray>(array).Value(i)));
      case DOUBLE: return Number(As<DoubleArray>(array).Value(i));
      case STRING: return Text(As<StringArray>(array).GetView(i));
      case LARGE_STRING: return Text(As<LargeStringArray>(array).GetView(i));
      case STRING_VIEW: return Text(As<StringViewArray>(array).GetView(i));
      case BINARY: return Bytes(As<BinaryArray>(array).GetView(i));
      case LARGE_BINARY: return Bytes(As<LargeBinaryArray>(array).GetView(i));
      case BINARY_VIEW: return Bytes(As<BinaryViewArray>(array).GetView(i));
      case FIXED_SIZE_BINARY: return Bytes(As<FixedSizeBinaryArray>(array).GetView(i));
      case LIST: return List(As<ListArray>(array), i, level);
      case LARGE_LIST: return List(As<LargeListArray>(array), i, level);
      case LIST_VIEW: return List(As<ListViewArray>(array), i, level);
      case LARGE_LIST_VIEW: return List(As<LargeListViewArray>(array), i, level);
      case FIXED_SIZE_LIST: return List(As<FixedSizeListArray>(array), i, level);
      case STRUCT: return Struct(As<StructArray>(array), i, level);
      case MAP: return Map(As<MapArray>(array), i, level);
      case DICTIONARY: return Entry(As<DictionaryArray>(array), i, level);
      case EXTENSION: return Extension(As<ExtensionArray>(array), i, level);
      // clang-format on
      case SPARSE_UNION:
      case DENSE_UNION:
      case RUN_END_ENCODED:
        throw InputError("is of the type " + std::string(array.type()->name()) + ", which cannot be read");
      default:  // Dates, times and decimals.
        return Text(Checked(array.GetScalar(i))->ToString());
    }
  }

 private:
  template <typename Typed>
  static const Typed& As(const arrow::Array& array) {
    return static_cast<const Typed&>(array);
  }

  // So that 0.1 does not become 0.10000000149.
  static double Widened(float value) {
    std::array<char, 32> digits{};
    double wide = 0;
    std::from_chars(digits.begin(), std::to_chars(digits.begin(), digits.end(), value).ptr, wide);
    return wide;
  }

  static Json Number(double value) { return std::isfinite(value) ? Json(value) : Json(); }

  void Count(std::string_view bytes) {
    bytes_ += bytes.size();
    if (bytes_ > kMostRecordBytes) {
      throw InputError("makes the row larger than " + std::to_string(kMostRecordBytes >> 20U) + " MiB");
    }
  }

  Json Text(std::string_view text) {
    Count(text);
    if (!arrow::util::ValidateUTF8(text)) throw InputError("is not UTF-8");
    return std::string(text);
  }

  Json Bytes(std::string_view bytes) {
    Count(bytes);
    const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
    return Json::binary(std::vector<uint8_t>(start, start + bytes.size()));
  }

  template <typename Typed>
  Json List(const Typed& array, int64_t i, size_t level) {
    Json items = Json::array();
    for (int64_t k = 0; k < array.value_length(i); ++k) {
      items.push_back(Value(*array.values(), array.value_offset(i) + k, level + 1));
    }
    return items;
  }

  // A table gives each object the keys of all in its column, with nulls for those that it lacked.
  Json Struct(const arrow::StructArray& array, int64_t i, size_t level) {
    Json object = Json::object();
    auto& members = object.get_ref<Json::object_t&>();
    members.reserve(array.num_fields());
    for (int k = 0; k < array.num_fields(); ++k) {
      Json value = Value(*array.field(k), i, level + 1);
      if (!value.is_null()) members.emplace_back(array.type()->field(k)->name(), std::move(value));
    }
    return object;
  }

  Json Map(const arrow::MapArray& array, int64_t i, size_t level) {
    Json object = Json::object();
    auto& members = object.get_ref<Json::object_t&>();
    members.reserve(std::min<size_t>(array.value_length(i), kMostJsonValues));
    for (int64_t k = array.value_offset(i); k < array.value_offset(i + 1); ++k) {
      const Json key = Value(*array.keys(), k, level + 1);
      members.emplace_back(key.is_string() ? key.get<std::string>() : key.dump(), Value(*array.items(), k, level + 1));
    }
    return object;
  }

  Json Entry(const arrow::DictionaryArray& array, int64_t i, size_t level) {
    const int64_t index = array.GetValueIndex(i);
    if (index < 0 || index >= array.dictionary()->length()) throw InputError("is damaged");
    return Value(*array.dictionary(), index, level);
  }

  Json Extension(const arrow::ExtensionArray& array, int64_t i, size_t level) {
    Json stored = Value(*array.storage(), i, level);
    if (array.extension_type()->extension_name() != "arrow.json") return stored;
    return parse_(stored.get_ref<const std::string&>(), "is not JSON");
  }

  JsonParser parse_;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

// Hands out the rows of a file in small parts.
class TableFile : public RecordFile {
 public:
  explicit TableFile(const TableRequest& request) : file_(request.file), parse_(request.parse_json) {}

  RecordBatch Next() final {
    const Rows rows = Guarded(file_, [&] { return NextRows(); });
    if (rows == nullptr) return nullptr;
    const int64_t first = std::exchange(next_row_, next_row_ + rows->num_rows());
    return [rows, first, unread = unread_, file = file_.path.string(), parse = parse_](const RecordSink& sink) {
      const arrow::ArrayVector& columns = rows->columns();
      for (int64_t i = 0; i < rows->num_rows(); ++i) {
        Json record = Json::object();
        auto& fields = record.get_ref<Json::object_t&>();
        fields.reserve(columns.size() + unread.size());
        Converter converter(parse);
        for (int k = 0; k < std::ssize(columns); ++k) {
          const std::string& name = rows->column_name(k);
          try {
            fields.emplace_back(name, converter.Value(*columns[k], i));
          } catch (const std::runtime_error& error) {
            FailAt(file, first + i, name, error.what());
          }
        }
        for (const std::string& name : unread) fields.emplace_back(name, nullptr);
        sink(record, "", first + i);
      }
    };
  }

  template <typename Work>
  static std::invoke_result_t<Work> Guarded(const DataFile& file, const Work& work) {
    try {
      return work();
    } catch (const std::exception& error) {
      const std::string cause = error.what();
      throw InputError(file.path.string() + " cannot be read as " +
                       (file.format == FileFormat::kParquet ? "Parquet" : "Arrow") +
                       "; it may be damaged, cut short or of another format: " + cause.substr(0, cause.find('\n')));
    }
  }

 protected:
  virtual Rows NextRows() = 0;

  static void CheckNames(const arrow::FieldVector& fields, size_t level = 1) {
    if (level > kMostJsonDepth) throw std::runtime_error("its columns have too many levels");
    for (const auto& field : fields) {
      if (!arrow::util::ValidateUTF8(field->name())) throw std::runtime_error("the name of a column is not UTF-8");
      CheckNames(field->type()->fields(), level + 1);
    }
  }

  std::vector<std::string> unread_;

 private:
  DataFile file_;
  JsonParser parse_;
  int64_t next_row_ = 1;
};

class ParquetFile final : public TableFile {
 public:
  ParquetFile(const TableRequest& request, const std::shared_ptr<arrow::io::ReadableFile>& content)
      : TableFile(request) {
    // Page by page, since one group of rows may be the whole file.
    parquet::ReaderProperties pages(arrow::system_memory_pool());
    pages.enable_buffered_stream();
    pages.set_buffer_size(kBatchBytes / 16);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties arrays(/*use_threads=*/false);
    arrays.set_pre_buffer(false);
    arrays.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    Check(builder.Open(content, pages));
    reader_ = Checked(builder.memory_pool(arrow::system_memory_pool())->properties(arrays)->Build());
    metadata_ = reader_->parquet_reader()->metadata();
    std::shared_ptr<arrow::Schema> schema;
    Check(reader_->GetSchema(&schema));
    CheckNames(schema->fields());
    ChooseLeaves(request.wanted);
  }

 private:
  int64_t BytesOf(int group, int leaf) const {
    return std::clamp<int64_t>(metadata_->RowGroup(group)->ColumnChunk(leaf)->total_uncompressed_size(), 0, INT32_MAX);
  }

  // Small columns cost little, and people like to see them in the logs.
  void ChooseLeaves(const WantedFields& wanted) {
    constexpr int64_t kSmallInAll = int64_t{16} << 20U;
    constexpr int64_t kSmallInARow = 256;
    const auto column_of = [&](int leaf) { return metadata_->schema()->GetColumnRoot(leaf)->name(); };
    std::map<std::string, int64_t> bytes;
    for (int leaf = 0; leaf < metadata_->num_columns(); ++leaf) {
      for (int group = 0; group < metadata_->num_row_groups(); ++group) bytes[column_of(leaf)] += BytesOf(group, leaf);
    }
    for (const auto& [name, size] : bytes) {
      const bool large = size > kSmallInAll && size / kSmallInARow > metadata_->num_rows();
      if (large && !wanted.all_others && std::ranges::count(wanted.names, name) == 0) unread_.push_back(name);
    }
    if (unread_.size() == bytes.size()) unread_.clear();
    for (int leaf = 0; leaf < metadata_->num_columns(); ++leaf) {
      if (std::ranges::count(unread_, column_of(leaf)) == 0) leaves_.push_back(leaf);
    }
  }

  Rows NextRows() override {
    for (;; ++next_group_) {
      if (Rows rows = group_ == nullptr ? nullptr : Checked(group_->Next())) {
        Check(rows->Validate());
        rows_left_ -= rows->num_rows();
        // A value that a dictionary repeats is far larger in memory than in the file.
        reader_->set_batch_size(std::min(most_rows_, BatchRows(rows->num_rows(), arrow::util::TotalBufferSize(*rows))));
        return rows;
      }
      if (rows_left_ != 0) throw std::runtime_error("a group does not have as many rows as its description");
      if (next_group_ == metadata_->num_row_groups() || leaves_.empty()) return nullptr;
      int64_t bytes = 0;
      for (const int leaf : leaves_) bytes += BytesOf(next_group_, leaf);
      rows_left_ = metadata_->RowGroup(next_group_)->num_rows();
      most_rows_ = BatchRows(rows_left_, bytes);
      reader_->set_batch_size(std::min(most_rows_, kFirstBatchRows));
      group_ = Checked(reader_->GetRecordBatchReader({next_group_}, leaves_));
    }
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::vector<int> leaves_;
  int next_group_ = 0;
  std::unique_ptr<arrow::RecordBatchReader> group_;
  int64_t rows_left_ = 0;  // Of that group.
  int64_t most_rows_ = 1;
};

// In either of the two layouts, file and stream.
class ArrowFile final : public TableFile {
 public:
  ArrowFile(const TableRequest& request, const std::shared_ptr<arrow::io::ReadableFile>& content) : TableFile(request) {
    constexpr std::string_view kFileMark = "ARROW1";
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = arrow::system_memory_pool();
    options.use_threads = false;
    if (Checked(content->ReadAt(0, kFileMark.size()))->ToString() == kFileMark) {
      indexed_ = Checked(arrow::ipc::RecordBatchFileReader::Open(content, options));
    } else {
      Check(content->Seek(0));
      stream_ = Checked(arrow::ipc::RecordBatchStreamReader::Open(content, options));
    }
    CheckNames((indexed_ != nullptr ? indexed_->schema() : stream_->schema())->fields());
  }

 private:
  Rows NextWritten() {
    if (stream_ != nullptr) return Checked(stream_->Next());
    return next_batch_ < indexed_->num_record_batches() ? Checked(indexed_->ReadRecordBatch(next_batch_++)) : nullptr;
  }

  Rows NextRows() override {
    while (written_ == nullptr || taken_ >= written_->num_rows()) {
      written_ = nullptr;  // Before the next takes as much memory again.
      written_ = NextWritten();
      if (written_ == nullptr || written_->num_columns() == 0) return nullptr;
      Check(written_->ValidateFull());  // Unlike Parquet's, these arrays are the file's own bytes.
      taken_ = 0;
      step_ = BatchRows(written_->num_rows(), arrow::util::TotalBufferSize(*written_));
    }
    return written_->Slice(std::exchange(taken_, taken_ + step_), step_);
  }

  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  int next_batch_ = 0;
  Rows written_;
  int64_t taken_ = 0;
  int64_t step_ = 1;
};

}  // namespace
}  // namespace reins

reins::RecordFile* ReinsOpenTable(const reins::TableRequest& request) {
  using namespace reins;
  arrow::util::InitializeUTF8();
  return TableFile::Guarded(request.file, [&]() -> RecordFile* {
    const auto content = Checked(
        arrow::io::ReadableFile::Open(fcntl(request.descriptor, F_DUPFD_CLOEXEC, 0), arrow::system_memory_pool()));
    if (request.file.format == FileFormat::kParquet) return new ParquetFile(request, content);
    return new ArrowFile(request, content);
  });
}
