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
  return kWord.Find(character).has_value();
}

bool TouchesWord(std::string_view before, std::string_view after) {
  return (!before.empty() && IsWordCharacter(PopBack(before))) || (!after.empty() && IsWordCharacter(PopFront(after)));
}

}  // namespace

void AddedTokenFinder::Add(AddedToken token) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.content[0]));
  size_t node = 0;
  for (const char byte : token.content) {
    const auto [edge, is_new] = edges_.try_emplace({node, byte}, nodes_.size());
    if (is_new) nodes_.emplace_back();
    node = edge->second;
  }
  nodes_[node] = std::move(token);
}

const AddedToken* AddedTokenFinder::LongestPrefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  size_t node = 0;
  for (const char byte : text) {
    const auto edge = edges_.find(std::pair(node, byte));
    if (edge == edges_.end()) break;
    node = edge->second;
    if (const auto& token = nodes_[node]) longest = &*token;
  }
  return longest;
}

void AddedTokenFinder::Split(std::string_view text, Tokens& out,
                             absl::FunctionRef<void(std::string_view)> encode) const {
  size_t done = 0;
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
    done = token->rstrip ? text.size() - TrimFront(text.substr(std::max(at, done)), IsWhitespace).size() : at;
  }
  if (done < text.size()) encode(text.substr(done));
}

}  // namespace reins
