#pragma once

// What a Dataset is made of.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "data/sets/dataset.h"

namespace reins {

using TextSink = std::function<void(std::string_view)>;

// All the rows of one entry. Any thread may call it.
class RowTable {
 public:
  virtual ~RowTable() = default;

  virtual int64_t size() const = 0;
  // Both are quickest for indices that rise.
  virtual std::vector<std::shared_ptr<const Row>> Read(std::span<const int64_t> indices) const = 0;
  // Gives what Fingerprint hashes of those rows. Checkpoints hold the result, so it must never change.
  virtual void Describe(std::span<const int64_t> indices, const TextSink& add) const = 0;
  virtual std::vector<int64_t> Representatives() const = 0;
};

// Some of a table's rows, in some order.
class RowChoice {
 public:
  explicit RowChoice(int64_t all) : size_(all) {}

  int64_t size() const { return size_; }
  int64_t operator[](int64_t position) const;

  RowChoice Only(std::vector<int64_t> positions) const;
  // The positions must differ. Taken from all of a table, it needs memory only for them.
  RowChoice Without(std::vector<int64_t> positions) const;

 private:
  int64_t size_;
  std::vector<int64_t> listed_;
  std::vector<int64_t> gaps_;  // If none are listed: for each row that is left out, how many are kept before it.
};

struct DatasetPart {
  std::shared_ptr<const RowTable> table;
  RowChoice rows;
  int64_t repeat = 1;

  int64_t size() const { return rows.size() * repeat; }
  int64_t IndexInTable(int64_t position) const { return rows[position % rows.size()]; }
};

}  // namespace reins
