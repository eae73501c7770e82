#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "data/files/scratch_file.h"
#include "data/sets/row_table.h"

namespace reins {

// A row on its way into a table, which gives it its source.
struct NewRow : Row {
  std::vector<std::string> image_paths;  // For each image: the file that holds it and nothing else, or empty.
};

// Rows in a scratch file, whatever format they came in. Memory holds a few words for each block of them.
class StoredRows final : public RowTable {
 public:
  // Consecutive rows of one source. Several threads may each fill and write their own.
  class Block {
   public:
    explicit Block(std::shared_ptr<const RowSource> source) : source_(std::move(source)) {}
    int64_t size() const { return std::ssize(ends_); }

   private:
    friend class StoredRows;

    std::shared_ptr<const RowSource> source_;
    std::string bytes_;
    std::vector<uint64_t> ends_;
    std::map<std::string, int64_t> kinds_;  // The first row of each.
    uint64_t offset_ = 0;
  };

  void Add(const NewRow& row, Block& block);
  void Write(Block& block);
  // Puts a written block after the others. One thread calls it, before any reads.
  void Append(const Block& block);

  int64_t size() const override { return size_; }
  std::vector<std::shared_ptr<const Row>> Read(std::span<const int64_t> indices) const override;
  void Describe(std::span<const int64_t> indices, const TextSink& add) const override;
  std::vector<int64_t> Representatives() const override;

 private:
  // At `offset` lie the rows, and then where each begins and the last one ends.
  struct Extent {
    std::shared_ptr<const RowSource> source;
    int64_t first_row;
    int64_t rows;
    uint64_t offset;
    uint64_t row_bytes;
  };

  uint64_t Store(std::string_view bytes);
  std::string Load(uint64_t offset, size_t size) const;
  void Visit(std::span<const int64_t> indices, const std::function<void(const Extent&, std::string_view)>& visit) const;

  ScratchFile file_;
  std::atomic<uint64_t> file_size_ = 0;
  std::vector<Extent> extents_;
  std::map<std::string, int64_t> kinds_;
  int64_t size_ = 0;
};

}  // namespace reins
