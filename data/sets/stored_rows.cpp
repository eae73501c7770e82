#include "data/sets/stored_rows.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/checksum.h"
#include "base/error.h"
#include "base/files.h"

namespace reins {
namespace {

constexpr size_t kMostKinds = 1000;  // Logs of agents have a sequence of roles for nearly every row.

template <typename Number>
void Put(Number number, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void PutText(std::string_view text, std::string& bytes) {
  Put<uint32_t>(text.size(), bytes);
  bytes.append(text);
}

template <typename Number>
Number Take(std::string_view& bytes) {
  Number number{};
  bytes.copy(reinterpret_cast<char*>(&number), sizeof(number));
  bytes.remove_prefix(sizeof(number));
  return number;
}

std::string_view TakeText(std::string_view& bytes) {
  const auto size = Take<uint32_t>(bytes);
  const std::string_view text = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return text;
}

// A stored row begins with what its fingerprint takes: the first of these, its endings, and its images' checksums.
constexpr std::array kDescribedTexts{&Row::messages, &Row::tools, &Row::ground_truth};
constexpr std::array kOtherTexts{&Row::roles, &Row::family};

// memmem takes a microsecond to set up, and find may take quadratic time.
size_t Find(std::string_view part, std::string_view text) {
  constexpr size_t kShort = 4096;
  if (text.size() < kShort) return text.find(part);
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

// A record mostly repeats the messages, or else the last one's content, and that part is not stored again.
void PutRecord(std::string_view record, std::string_view messages, std::string& bytes) {
  constexpr std::string_view kContent = R"("content":)";
  constexpr std::string_view kEnd = "}]";
  std::string_view shared = messages;
  size_t before = Find(shared, record);
  if (before == std::string_view::npos) {
    shared.remove_prefix(shared.rfind(kContent) + kContent.size());
    shared.remove_suffix(kEnd.size());
    before = Find(shared, record);
  }
  if (before == std::string_view::npos) {
    shared = messages.substr(0, 0);
    before = 0;
  }
  PutText(record.substr(0, before), bytes);
  Put<uint32_t>(shared.data() - messages.data(), bytes);
  Put<uint32_t>(shared.size(), bytes);
  PutText(record.substr(before + shared.size()), bytes);
}

std::string TakeRecord(std::string_view messages, std::string_view& bytes) {
  std::string record(TakeText(bytes));
  messages.remove_prefix(Take<uint32_t>(bytes));
  record += messages.substr(0, Take<uint32_t>(bytes));
  record += TakeText(bytes);
  return record;
}

}  // namespace

uint64_t StoredRows::Store(std::string_view bytes) {
  const uint64_t offset = file_size_.fetch_add(bytes.size());
  file_.Write(offset, bytes);
  return offset;
}

std::string StoredRows::Load(uint64_t offset, size_t size) const {
  std::string bytes(size, '\0');
  file_.Read(offset, bytes);
  return bytes;
}

void StoredRows::Add(const NewRow& row, Block& block) {
  std::string& bytes = block.bytes_;
  Put<uint32_t>(row.endings.size(), bytes);
  Put<uint32_t>(row.images.size(), bytes);
  for (const auto text : kDescribedTexts) PutText(row.*text, bytes);
  for (const std::string& ending : row.endings) PutText(ending, bytes);
  for (const auto& image : row.images) PutText(ChecksumOf(*image), bytes);

  for (const auto text : kOtherTexts) PutText(row.*text, bytes);
  PutRecord(row.record, row.messages, bytes);
  Put(row.line, bytes);
  for (size_t i = 0; i < row.images.size(); ++i) {
    PutText(row.image_paths[i], bytes);
    if (!row.image_paths[i].empty()) continue;
    Put<uint64_t>(Store(*row.images[i]), bytes);
    Put<uint64_t>(row.images[i]->size(), bytes);
  }
  block.kinds_.try_emplace(absl::StrCat(row.images.size(), row.tools.empty() ? "" : "+", row.roles), block.size());
  block.ends_.push_back(bytes.size());
}

void StoredRows::Write(Block& block) {
  Put<uint64_t>(0, block.bytes_);
  for (const uint64_t end : block.ends_) Put(end, block.bytes_);
  block.offset_ = Store(block.bytes_);
  std::string().swap(block.bytes_);
}

void StoredRows::Append(const Block& block) {
  if (block.size() == 0) return;
  extents_.push_back({block.source_, size_, block.size(), block.offset_, block.ends_.back()});
  for (const auto& [kind, row] : block.kinds_) {
    if (kinds_.size() < kMostKinds) kinds_.try_emplace(kind, size_ + row);
  }
  size_ += block.size();
}

// Each run of consecutive rows takes two reads.
void StoredRows::Visit(std::span<const int64_t> indices,
                       const std::function<void(const Extent&, std::string_view)>& visit) const {
  while (!indices.empty()) {
    const Extent& extent = *std::prev(std::ranges::upper_bound(extents_, indices.front(), {}, &Extent::first_row));
    const int64_t first = indices.front() - extent.first_row;
    int64_t count = 1;
    while (count < std::ssize(indices) && first + count < extent.rows && indices[count] == indices.front() + count) {
      ++count;
    }
    std::vector<uint64_t> starts(count + 1);
    file_.Read(extent.offset + extent.row_bytes + (first * sizeof(uint64_t)),
               {reinterpret_cast<char*>(starts.data()), starts.size() * sizeof(uint64_t)});
    const std::string bytes = Load(extent.offset + starts.front(), starts.back() - starts.front());
    for (int64_t i = 0; i < count; ++i) visit(extent, std::string_view(bytes).substr(starts[i] - starts.front()));
    indices = indices.subspan(count);
  }
}

std::vector<std::shared_ptr<const Row>> StoredRows::Read(std::span<const int64_t> indices) const {
  std::vector<std::shared_ptr<const Row>> rows;
  Visit(indices, [&](const Extent& extent, std::string_view bytes) {
    Row row{.source = extent.source};
    row.endings.resize(Take<uint32_t>(bytes));
    std::vector<std::string_view> checksums(Take<uint32_t>(bytes));
    for (const auto text : kDescribedTexts) row.*text = TakeText(bytes);
    for (std::string& ending : row.endings) ending = TakeText(bytes);
    for (std::string_view& checksum : checksums) checksum = TakeText(bytes);
    for (const auto text : kOtherTexts) row.*text = TakeText(bytes);
    row.record = TakeRecord(row.messages, bytes);
    row.line = Take<int64_t>(bytes);
    for (const std::string_view checksum : checksums) {
      const std::string path(TakeText(bytes));
      const uint64_t offset = path.empty() ? Take<uint64_t>(bytes) : 0;
      std::string image = path.empty() ? Load(offset, Take<uint64_t>(bytes)) : ReadFile(path);
      if (!path.empty() && ChecksumOf(image) != checksum) {
        throw InputError(absl::StrCat(row.Location(), ": ", path, " has changed since the job began; launch it again"));
      }
      row.images.push_back(std::make_shared<const std::string>(std::move(image)));
    }
    rows.push_back(std::make_shared<const Row>(std::move(row)));
  });
  return rows;
}

void StoredRows::Describe(std::span<const int64_t> indices, const TextSink& add) const {
  const RowSource& source = *extents_.front().source;  // The files of an entry differ only in their names.
  const std::string format = source.prompt_format.Apply("\x01");
  const std::string system_prompt = source.system_prompt ? "+" + *source.system_prompt : "";
  Visit(indices, [&](const Extent& /*extent*/, std::string_view bytes) {
    add(format);
    add(system_prompt);
    const size_t endings = Take<uint32_t>(bytes);
    const size_t images = Take<uint32_t>(bytes);
    for (size_t i = 0; i < kDescribedTexts.size() + endings + images; ++i) add(TakeText(bytes));
  });
}

std::vector<int64_t> StoredRows::Representatives() const {
  std::vector<int64_t> rows;
  rows.reserve(kinds_.size());
  for (const auto& [kind, row] : kinds_) rows.push_back(row);
  std::ranges::sort(rows);
  return rows;
}

}  // namespace reins
