#include "data/text/added_tokens.h"

#include <algorithm>

#include "data/text/regex.h"
#include "data/text/unicode.h"

namespace reins {
namespace {

bool IsWordCharacter(char32_t code) {
  static const Regex kWord(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  std::string character;
  AppendUtf8(code, character);
  Regex::Allowance allowance(character.size());
  return kWord.Find(character, 0, allowance).has_value();
}

bool TouchesWord(std::string_view before, std::string_view after) {
  return (!before.empty() && IsWordCharacter(PopBack(before))) || (!after.empty() && IsWordCharacter(PopFront(after)));
}

}  // namespace

void AddedTokenFinder::Add(AddedToken token) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.content[0]));
  uint32_t node = 0;
  for (const char byte : token.content) node = edges_.try_emplace({node, byte}, edges_.size() + 1).first->second;
  tokens_[node] = std::move(token);
}

const AddedToken* AddedTokenFinder::LongestPrefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  uint32_t node = 0;
  for (const char byte : text) {
    const auto edge = edges_.find(std::pair(node, byte));
    if (edge == edges_.end()) break;
    node = edge->second;
    if (const auto token = tokens_.find(node); token != tokens_.end()) longest = &token->second;
  }
  return longest;
}

void AddedTokenFinder::Split(std::string_view text, Tokens& out,
                             absl::FunctionRef<void(std::string_view)> encode) const {
  size_t done = 0;
  size_t spaces_end = 0;  // Tokens may be found inside whitespace that one has taken, which is not scanned again.
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token = first_bytes_[static_cast<uint8_t>(text[at])] ? LongestPrefix(text.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    const size_t begin = std::exchange(at, at + token->content.size());
    if (token->single_word && TouchesWord(text.substr(0, begin), text.substr(at))) continue;

    std::string_view before = text.substr(done, std::max(begin, done) - done);
    if (token->lstrip) before = TrimBack(before, IsWhitespace);
    if (!before.empty()) encode(before);
    out.push_back(token->id);
    if (token->rstrip) spaces_end = text.size() - TrimFront(text.substr(std::max(at, spaces_end)), IsWhitespace).size();
    done = token->rstrip ? spaces_end : at;
  }
  if (done < text.size()) encode(text.substr(done));
}

}  // namespace reins
