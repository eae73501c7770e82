#include <nlohmann/json.hpp>

#include "data/files/file_buffer.h"
#include "data/files/formats.h"

namespace reins {
namespace {

class TextFile final : public RecordFile {
 public:
  explicit TextFile(const std::filesystem::path& file) : file_(file) {}

  RecordBatch Next() override {
    const std::string_view lines = file_.WholeLines();
    if (lines.empty()) return nullptr;
    RecordBatch batch = [text = std::string(lines), first = file_.line(), name = file_.name()](const RecordSink& sink) {
      RequireUtf8(text, name, first);
      ForEachLine(text, first, [&](std::string_view line, int64_t number) {
        sink({{"text", line.substr(0, line.find_last_not_of('\r') + 1)}}, "", number);
      });
    };
    file_.Drop(lines.size());
    return batch;
  }

 private:
  FileBuffer file_;
};

}  // namespace

std::unique_ptr<RecordFile> OpenText(const std::filesystem::path& file) { return std::make_unique<TextFile>(file); }

}  // namespace reins
