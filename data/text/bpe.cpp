#include "data/text/bpe.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/parallel.h"
#include "data/text/unicode.h"

namespace reins {
namespace {

constexpr size_t kMergesAtOnce = 1024;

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

}  // namespace

bool SpellingToBytes(std::string_view spelling, std::string& bytes) {
  bytes.clear();
  while (!spelling.empty()) {
    const char32_t code = PopFront(spelling);
    if (code >= kByteOfCharacter.size() || kByteOfCharacter[code] < 0) return false;
    bytes.push_back(static_cast<char>(kByteOfCharacter[code]));
  }
  return true;
}

Bpe::Bpe(const TokenizerFile& file) : ignore_merges_(file.ignore_merges) {
  TokenId unknown = kNone;
  std::string left;
  ids_.reserve(file.vocabulary.size());
  for (size_t i = 0; i < file.vocabulary.size(); ++i) {
    if (SpellingToBytes(file.vocabulary[i], left)) ids_[left] = file.vocabulary_ids[i];
    if (file.vocabulary[i] == file.unknown_token) unknown = file.vocabulary_ids[i];
  }
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    const TokenId id = FindToken(std::string(1, static_cast<char>(byte)));
    byte_ids_[byte] = id == kNone ? unknown : id;
  }

  // Three look-ups a merge, each a cache miss, are most of the time that loading takes.
  struct Found {
    std::pair<TokenId, TokenId> pair;
    TokenId result = kNone;
  };
  std::vector<Found> found(file.merges.size() / 2);
  ForEachInParallel(CeilDiv(std::ssize(found), kMergesAtOnce), [&](size_t run) {
    std::string first;
    std::string second;
    for (size_t rank = run * kMergesAtOnce; rank < std::min(found.size(), (run + 1) * kMergesAtOnce); ++rank) {
      const size_t i = 2 * rank;
      // No text reaches a token that is spelled outside the alphabet.
      if (!SpellingToBytes(file.merges[i], first) || !SpellingToBytes(file.merges[i + 1], second)) continue;
      const std::pair pair(FindToken(first), FindToken(second));
      found[rank] = {pair, FindToken(first.append(second))};
      if (pair.first == kNone || pair.second == kNone || found[rank].result == kNone) {
        throw InputError("the merge '" + std::string(file.merges[i]) + " " + std::string(file.merges[i + 1]) +
                         "' needs a token that model.vocab lacks");
      }
    }
  });
  merges_.reserve(found.size());
  for (uint32_t rank = 0; rank < found.size(); ++rank) {
    if (found[rank].result != kNone) merges_[found[rank].pair] = {.rank = rank, .result = found[rank].result};
  }
}

TokenId Bpe::FindToken(std::string_view bytes) const {
  const auto found = ids_.find(absl::string_view(bytes.data(), bytes.size()));
  return found == ids_.end() ? kNone : found->second;
}

const Bpe::Merge* Bpe::FindMerge(const Scratch& scratch, int32_t position) const {
  if (position < 0) return nullptr;
  const Scratch::Symbol& left = scratch.symbols[position];
  if (left.id == kNone || left.next == std::ssize(scratch.symbols)) return nullptr;
  const auto found = merges_.find(std::pair(left.id, scratch.symbols[left.next].id));
  return found == merges_.end() ? nullptr : &found->second;
}

void Bpe::Encode(std::string_view word, Scratch& scratch, Tokens& out) const {
  if (const TokenId whole = ignore_merges_ ? FindToken(word) : kNone; whole != kNone) {
    out.push_back(whole);
    return;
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
