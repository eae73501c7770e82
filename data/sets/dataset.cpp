#include "data/sets/dataset.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/pulse.h"
#include "data/sets/row_table.h"

namespace reins {
namespace {

// SHA-256 of texts, each after its length and a colon.
class TextHash {
 public:
  TextHash() { REINS_CHECK(state_ != nullptr && EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr) == 1); }

  void Add(std::string_view text) {
    constexpr size_t kWorthACall = size_t{64} << 10U;
    const absl::AlphaNum length(text.size());
    waiting_.append(length.data(), length.size()).append(1, ':').append(text);
    if (waiting_.size() > kWorthACall) Flush();
  }

  std::string Hex() {
    Flush();
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    REINS_CHECK(EVP_DigestFinal_ex(state_.get(), digest.data(), &size) == 1);
    return absl::BytesToHexString(std::string(digest.begin(), digest.begin() + size));
  }

 private:
  void Flush() {
    REINS_CHECK(EVP_DigestUpdate(state_.get(), waiting_.data(), waiting_.size()) == 1);
    waiting_.clear();
    Pulse();
  }

  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
  std::string waiting_;
};

}  // namespace

std::string Row::Location() const { return absl::StrCat(source->name, ":", line); }

int64_t RowChoice::operator[](int64_t position) const {
  if (!listed_.empty()) return listed_[position];
  return position + (std::ranges::upper_bound(gaps_, position) - gaps_.begin());
}

RowChoice RowChoice::Only(std::vector<int64_t> positions) const {
  RowChoice choice(std::ssize(positions));
  for (int64_t& position : positions) position = (*this)[position];
  choice.listed_ = std::move(positions);
  return choice;
}

RowChoice RowChoice::Without(std::vector<int64_t> positions) const {
  if (positions.empty()) return *this;
  RowChoice rest(size_ - std::ssize(positions));
  std::ranges::sort(positions);
  for (int64_t i = 0; i < std::ssize(positions); ++i) positions[i] -= i;
  rest.gaps_ = std::move(positions);
  if (listed_.empty() && gaps_.empty()) return rest;

  std::vector<int64_t> kept(rest.size());
  for (int64_t i = 0; i < rest.size(); ++i) kept[i] = rest[i];
  return Only(std::move(kept));
}

Dataset::Dataset(std::vector<std::shared_ptr<const DatasetPart>> parts) : parts_(std::move(parts)) {
  std::erase_if(parts_, [](const auto& part) { return part->size() == 0; });
  for (const auto& part : parts_) ends_.push_back(size() + part->size());
}

std::shared_ptr<const Row> Dataset::At(int64_t index) const { return At(std::span(&index, 1)).front(); }

std::vector<std::shared_ptr<const Row>> Dataset::At(std::span<const int64_t> indices) const {
  struct Request {
    std::vector<int64_t> in_table;
    std::vector<size_t> places;
  };
  std::map<size_t, Request> requests;
  for (size_t place = 0; place < indices.size(); ++place) {
    const int64_t index = indices[place];
    REINS_CHECK(index >= 0 && index < size());
    const size_t part = std::ranges::upper_bound(ends_, index) - ends_.begin();
    requests[part].in_table.push_back(parts_[part]->IndexInTable(index - (part == 0 ? 0 : ends_[part - 1])));
    requests[part].places.push_back(place);
  }
  std::vector<std::shared_ptr<const Row>> rows(indices.size());
  for (const auto& [part, request] : requests) {
    std::vector<std::shared_ptr<const Row>> read = parts_[part]->table->Read(request.in_table);
    for (size_t i = 0; i < read.size(); ++i) rows[request.places[i]] = std::move(read[i]);
  }
  return rows;
}

std::vector<std::shared_ptr<const Row>> Dataset::Representatives() const {
  std::vector<std::shared_ptr<const Row>> rows;
  for (const auto& part : parts_) {
    std::ranges::move(part->table->Read(part->table->Representatives()), std::back_inserter(rows));
  }
  return rows;
}

std::string Fingerprint(const Dataset& rows) {
  constexpr int64_t kRowsAtOnce = 65536;
  TextHash hash;
  for (const auto& part : rows.parts_) {
    for (int64_t first = 0; first < part->size(); first += kRowsAtOnce) {
      std::vector<int64_t> indices(std::min(kRowsAtOnce, part->size() - first));
      for (int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = part->IndexInTable(first + i);
      part->table->Describe(indices, [&](std::string_view text) { hash.Add(text); });
    }
  }
  return hash.Hex();
}

}  // namespace reins
