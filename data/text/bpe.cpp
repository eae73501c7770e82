#include "data/text/bpe.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "data/text/unicode.h"

namespace reins {
namespace {

// Printable Latin-1 bytes spell themselves; the other 68 are spelled U+0100 onward, in order.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  size_t next = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : next++] = byte;
  }
  return bytes;
}();

// Finds a token's place in the vocabulary by its spelling. Four bytes a slot keep the table in the cache.
class SpellingIndex {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;

  explicit SpellingIndex(const StringList& spellings)
      : spellings_(&spellings), slots_(std::bit_ceil(2 * spellings.size()), kAbsent) {
    for (uint32_t place = 0; place < spellings.size(); ++place) {
      has_repeats_ |= std::exchange(slots_[SlotOf(spellings[place])], place) != kAbsent;
    }
  }

  // The last place with this spelling. A right `guess` saves the search.
  uint32_t Find(std::string_view spelling, uint32_t guess = kAbsent) const {
    if (!has_repeats_ && guess < spellings_->size() && (*spellings_)[guess] == spelling) return guess;
    return slots_[SlotOf(spelling)];
  }

 private:
  size_t SlotOf(std::string_view spelling) const {
    const size_t mask = slots_.size() - 1;
    size_t slot = absl::Hash<std::string_view>()(spelling) & mask;
    while (slots_[slot] != kAbsent && (*spellings_)[slots_[slot]] != spelling) slot = (slot + 1) & mask;
    return slot;
  }

  const StringList* spellings_;
  std::vector<uint32_t> slots_;
  bool has_repeats_ = false;
};

}  // namespace

bool SpellingToBytes(std::string_view spelling, std::string& bytes) {
  bytes.resize(spelling.size());
  char* out = bytes.data();
  for (size_t at = 0; at < spelling.size(); ++at) {
    // No character of the alphabet is longer than two bytes, and a longer one comes out as too high a code.
    size_t code = static_cast<uint8_t>(spelling[at]);
    if (code >= 0x80) code = ((code & 0x3FU) << 6U) | (static_cast<uint8_t>(spelling[++at]) & 0x3FU);
    if (code >= kByteOfCharacter.size() || kByteOfCharacter[code] < 0) return false;
    *out++ = static_cast<char>(kByteOfCharacter[code]);
  }
  bytes.resize(out - bytes.data());
  return true;
}

Bpe::Bpe(const TokenizerFile& file) {
  const SpellingIndex index(file.vocabulary);
  const auto id_at = [&](uint32_t place) { return place == index.kAbsent ? kNone : file.vocabulary_ids[place]; };

  const TokenId unknown = file.unknown_token ? id_at(index.Find(*file.unknown_token)) : kNone;
  for (char32_t code = 0; code < kByteOfCharacter.size(); ++code) {
    if (kByteOfCharacter[code] < 0) continue;
    std::string spelling;
    AppendUtf8(code, spelling);
    const TokenId id = id_at(index.Find(spelling));
    byte_ids_[kByteOfCharacter[code]] = id == kNone ? unknown : id;
  }

  if (file.ignore_merges) {
    whole_words_.reserve(file.vocabulary.size());
    std::string bytes;
    for (size_t i = 0; i < file.vocabulary.size(); ++i) {
      if (SpellingToBytes(file.vocabulary[i], bytes)) whole_words_[bytes] = file.vocabulary_ids[i];
    }
  }

  merges_.reserve(file.merges.size() / 2);
  uint32_t result = 0;
  for (uint32_t rank = 0; rank < file.merges.size() / 2; ++rank) {
    const std::string_view left = file.merges[2 * rank];
    const std::string_view right = file.merges[(2 * rank) + 1];
    const std::pair pair(id_at(index.Find(left)), id_at(index.Find(right)));
    // The two lie end to end. Training lists the tokens in the order of the merges that made them.
    result = index.Find({left.data(), left.size() + right.size()}, result + 1);
    if (pair.first == kNone || pair.second == kNone || result == index.kAbsent) {
      throw InputError("the merge '" + std::string(left) + " " + std::string(right) +
                       "' needs a token that model.vocab lacks");
    }
    merges_[pair] = {.rank = rank, .result = id_at(result)};
  }
}

const Bpe::Merge* Bpe::FindMerge(const Scratch& scratch, int32_t position) const {
  if (position < 0) return nullptr;
  const Scratch::Symbol& left = scratch.symbols[position];
  if (left.id == kNone || left.next == std::ssize(scratch.symbols)) return nullptr;
  const auto found = merges_.find(std::pair(left.id, scratch.symbols[left.next].id));
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::Encode(std::string_view word, Scratch& scratch, Tokens& out) const {
  if (!whole_words_.empty()) {
    if (const auto whole = whole_words_.find(absl::string_view(word.data(), word.size()));
        whole != whole_words_.end()) {
      out.push_back(whole->second);
      return;
    }
  }

  auto& symbols = scratch.symbols;
  auto& queue = scratch.queue;
  symbols.clear();
  int32_t count = 0;
  for (const char byte : word) {
    const TokenId id = byte_ids_[static_cast<uint8_t>(byte)];
    if (id == kNone) continue;
    symbols.push_back({.id = id, .previous = count - 1, .next = count + 1});
    ++count;
  }

  const auto offer = [&](int32_t position) {
    if (const Merge* merge = FindMerge(scratch, position)) {
      queue.push_back((uint64_t{merge->rank} << 32U) | static_cast<uint32_t>(position));
      std::ranges::push_heap(queue, std::greater{});
    }
  };
  for (int32_t position = 0; position < count; ++position) offer(position);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater{});
    const uint64_t rank = queue.back() >> 32U;
    const auto position = static_cast<int32_t>(queue.back());
    queue.pop_back();
    const Merge* merge = FindMerge(scratch, position);
    if (merge == nullptr || merge->rank != rank) continue;  // A neighbour merged first.

    Scratch::Symbol& left = symbols[position];
    Scratch::Symbol& right = symbols[left.next];
    left.id = merge->result;
    left.next = right.next;
    right.id = kNone;
    if (left.next < count) symbols[left.next].previous = position;
    offer(left.previous);
    offer(position);
  }
  for (int32_t position = 0; position < count; position = symbols[position].next) out.push_back(symbols[position].id);
}

}  // namespace reins
